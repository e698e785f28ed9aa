#define _POSIX_C_SOURCE 200809L
#include "tests/io/files.h"

#include <locale.h>
#include <unistd.h>

static tpn_table read_with(const char *text, tpn_csv_options options) {
    note("%.80s", text);
    return tpn_decode_csv(ctx, text, strlen(text), &options);
}

static tpn_table read_text(const char *text) { return read_with(text, (tpn_csv_options){0}); }

/* "x=1.5,2 kind=a,-": each column's name and cells. */
static const char *summary(tpn_table table) {
    expect_ok();
    const double *values = values_of(table.values);
    char *text = scratch(4096, 1), *end = text;
    for (int i = 0; i < table.column_count; i++) {
        const tpn_column *c = &table.columns[i];
        end += sprintf(end, "%s%s", i ? " " : "", c->name);
        for (int64_t row = 0; row < table.row_count; row++) {
            double value = values[row * table.column_count + i];
            *end++ = row ? ',' : '=';
            if (isnan(value))
                end += sprintf(end, "-");
            else
                end += c->class_count ? sprintf(end, "<%s>", c->classes[(int)value])
                                      : sprintf(end, "%.10g", value);
        }
    }
    return text;
}

TEST(a_table_reads_the_same_however_it_was_saved) {
    static const char *const forms[] = {
        "x,y,kind\n1.5,-2,b\n1234.5,,a c\n",
        "x,y,kind\r\n1.5,-2,b\r\n1234.5,NA,a c",
        "x,y,kind\r1.5,-2,b\r1234.5,n/a,a c\r",
        "\xEF\xBB\xBFx,y,kind\n1.5,-2,b\n1234.5,NaN,a c\n",
        "x\ty\tkind\n1.5\t-2\tb\n1234.5\t\ta c\n",
        "x|y|kind\n1.5|-2|b\n1234.5|?|a c\n",
        "x;y;kind\n1,5;-2;b\n1234,5;;a c\n",
        "x;y;kind\n1,5;-2;b\n1.234,5;-;a c\n",
        "x;y;kind\n1,5;\u22122;b\n1\u202F234,5;#N/A;a\u00A0c\n",
        "x,y,kind\n-,---,\n1.5,-2,b\n1234.5,,a c\n",
        "sep=;\nx;y;kind\n1.5;-2;b\n1'234.5;null;a c\n",
        "\"x\",\"y\",\"kind\"\n\"1,5\",\"-2\",\"b\"\n\"1234,5\",\"\",\"a c\"\n",
        "x,y,kind\n15e-1,-2.,b\n\"1,234.50\",None,a c\n",
        " x , y , kind \n +1.5 , -2 , \"b\" \n1234.5\xC2\xA0, , a c\n",
        "\n\nx,y,kind\n\n1.5,-2,b\n  \n,,\n1234.5,,a c\n\n,,\n",
        "Sales, by kind\nExported today\n\nx,y,kind\n1.5,-2,b\n1234.5,,a c\n",
        "Sales, 2024, in euros;;\nYear:;2024;\n;;\nx;y;kind\n1,5;-2;b\n1234,5;;a c\n",
        "# made by a script\n# x,y,kind\n1.5,-2,b\n1234.5,,a c\n",
        "x,y,kind,\n1.5,-2,b,\n1234.5,,a c,\n",
        "x,y,kind\n1.5,-2,b,\n1234.5,,a c,\n",
        "x,y,kind,\n1.5,-2,b\n1234.5,,a c\n",
        ",x,y,kind\n,1.5,-2,b\n,1234.5,,a c\n",
    };
    for (int i = 0; i < COUNT(forms); i++)
        expect_string(summary(read_text(forms[i])), "x=1.5,1234.5 y=-2,- kind=<b>,<a c>");
}

#ifdef TPN_WITH_ICONV
/* As Excel saves "Unicode Text", and in the other byte order. */
TEST_EACH(reads_utf16, 2) {
    static const uint_least16_t text[] = u"\uFEFFx\tcaf\u00E9\r\n1,5\t\u20AC\U0001F600\r\n";
    bytes file = zeroed(sizeof text - sizeof *text);
    for (size_t i = 0; i < file.size; i++)
        file.at[i] = (unsigned char)(text[i / 2] >> (i % 2 == (size_t)_i ? 8 : 0));
    expect_string(summary(tpn_decode_csv(ctx, file.at, file.size, NULL)),
                  "x=1.5 caf\u00E9=<\u20AC\U0001F600>");
    expect_refused(tpn_decode_csv(ctx, file.at, file.size - 1, NULL), TPN_ERROR_FORMAT, "line 3",
                   "cut short");
    expect_refused(tpn_decode_csv(ctx, file.at + 2, file.size - 2, NULL), TPN_ERROR_FORMAT,
                   "byte-order mark");
}
#endif

TEST(finds_the_header_or_its_absence) {
    static const char *const cases[][2] = {
        {"1,2,3\n4,5,6\n", "1=1,4 2=2,5 3=3,6"},
        {"1,2\n", "1=1 2=2"},
        {"1,5;2,5\n3,5;4,5\n", "1=1.5,3.5 2=2.5,4.5"},
        {"a;b;1,5\nc;d;2,5\n", "1=<a>,<c> 2=<b>,<d> 3=1.5,2.5"},
        {"Title\n1.5,a\n2,b\n", "1=1.5,2 2=<a>,<b>"},
        {"Title,,\n,,\n1,2,a\n3,4,b\n", "1=1,3 2=2,4 3=<a>,<b>"},
        {"1,\n2,3\n", "1=1,2 2=-,3"},
        {"NA,1\n2,3\n", "1=-,2 2=1,3"},
        {"x\n1\n\"\"\n\n3\n", "x=1,-,3"},
        {",x\n0,5\n1,6\n", "1=0,1 x=5,6"},
        {"id,2019,2020\n1,5,6\n", "id=1 2019=5 2020=6"},
        {"size,sort\nbig,a\nbig,b\n", "size=<big>,<big> sort=<a>,<b>"},
        {"big,a\nsmall,b\nbig,c\n", "1=<big>,<small>,<big> 2=<a>,<b>,<c>"},
        {"id,tags\n1,10;200;30\n2,40;500;60\n", "id=1,2 tags=<10;200;30>,<40;500;60>"},
    };
    for (int i = 0; i < COUNT(cases); i++)
        expect_string(summary(read_text(cases[i][0])), cases[i][1]);
}

TEST(text_becomes_sorted_classes) {
    tpn_table t = read_text("n,t\n1,\"z, \"\"q\"\"\r\nr\"\n2,None\n3,NA\n4,5\" nail\n5,None\n6,7\n");
    expect_string(summary(t), "n=1,2,3,4,5,6 t=<z, \"q\"\nr>,<None>,-,<5\" nail>,<None>,<7>");
    expect_values(tpn_select(t.values, 1, tpn_column_index(&t, "t")), 3, 2, NaN, 0, 2, 1);
    expect(t.columns[1].class_count == 4 && t.columns[1].missing == 1 && t.columns[0].class_count == 0);
    expect(tpn_column_index(&t, "T") == -1);
    expect_error(TPN_ERROR_ARGUMENT, "column_index", "\"T\"", "\"n\", \"t\"");
}

TEST(other_numbers_settle_the_decimal_mark) {
    expect_string(summary(read_text("a;b\n1,234;0,5\n")), "a=1.234 b=0.5");
    expect_string(summary(read_text("a;b\n1.234;1\n5,5;2\n")), "a=1234,5.5 b=1,2");
    expect_string(summary(read_text("a;b\n1.234;0.5\n")), "a=1.234 b=0.5");
    expect_string(summary(read_text("a;b\n1,234;1\n0,125;2\n")), "a=1.234,0.125 b=1,2");
    expect_string(summary(read_text("a,b\n\"1,234\",1\n\"1,234,567\",2\n")), "a=1234,1234567 b=1,2");
    expect_string(summary(read_text("a;b\n1;5 664,306\n")), "a=1 b=5664.306");
    expect_string(summary(read_text("a,b\n1.234,-inf\n")), "a=1.234 b=-inf");
}

TEST(refuses_what_is_ragged_or_ambiguous_and_says_where) {
    static const char *const cases[][3] = {
        {"a,b,c\n1,2,3\n4,5\n", "line 3, column 3", "2 cells, but line 1 has 3"},
        {"a,b\n1,2\n\n3,4,5\n", "line 4, column 3", "3 cells"},
        {"a,b\n1,2,3\n4,5,6\n", "line 2, column 3", "3 cells, but line 1 has 2"},
        {"a,b,c\n1,2\n3,4\n", "line 2, column 3", "2 cells"},
        {"1,2\n3,4,5\n6,7,8\n", "line 2, column 3", "line 1 has 2"},
        {"a;b\n1,5;2,5\n3,5\n4,5;6,5\n", "line 3, column 2", "1 cell,"},
        {"a,b\n\"x\ny\",1\n\"z,2\n", "line 4, column 1", "never closes"},
        {"a,b\n1,\"x\"y\n", "line 2, column 2", "closing quote"},
        {"a,b\n1,2\n3,4\n5,6o\n", "line 4, column 2", "\"6o\" is not a number"},
        {"a,b\nkg,m\n1,2\n3,4\n", "line 2, column 1", "not a number"},
        {"a,b\n1,2\na,b\n3,4\n", "line 3, column 1", "not a number"},
        {"a,b\n1,$2\n3,\u20AC4\n", "line 3, column 2", "unit of line 2"},
        {"a,b\n1,2\n3,4%\n", "line 2, column 2", "unit of line 3"},
        {"a,b\n1,$2\n3,4%\n", "line 3, column 2", "unit of line 2"},
        {"a,b\n1,(2%)\n3,(4%)\n", "line 2, column 2", "amount"},
        {"a,b\n1,$2-\n3,$4\n", "line 2, column 2", "amount"},
        {"a;b\n1;$1,200\n", "line 2, column 2", "decimal option"},
        {"a,b\n1,\"1,200 $\"\n", "line 2, column 2", "decimal option"},
        {"a,b\n1,\"\u20AC1,200\"\n", "line 2, column 2", "decimal option"},
        {"name,25%,50%\na,10%,20%\nb,30%,40%\n", "line 1, column 1", "header option"},
        {"full name\nAnn Lee\nBob Ray\n", "separator option", "header option"},
        {"x\n12,5%\n3,5%\n", "line 2, column 1", "separator option"},
        {"x\n$1,200.50\n$3,500.25\n", "line 2, column 1", "separator option"},
        {"\"a\" \"b\"\n\"1\" 1.5 \"x\"\n", "line 1, column 1", "separator option to ' '"},
        {"a b\nx 1.5\ny 2.5\n", "line 3, column 1", "separator option to ' '"},
        {"\"a\":\"b\"\n1:2\n", "line 1, column 1", "separator option"},
        {"a\tb\n1\t5\t6\n2\t7\t8\n", "line 2, column 3", "col.names = NA"},
        {"a,b\n1,2\n3,(4)\n5,6-\n", "line 3, column 2", "amount"},
        {"a,b\n1,2\n3,\"\x1B[2J\nx\"\n", "line 3, column 2", "\"?[2J?x\""},
        {"a,b\n1,1e999\n", "line 2, column 2", "too large"},
        {"a;b\n1;1.234\n", "line 2, column 2", "decimal option"},
        {"a,b\n1,\"1,234\"\n", "line 2, column 2", "decimal option"},
        {"day;b\n12.03;170,014\n", "line 2, column 2", "decimal option"},
        {"a;b\n0,5;48.137\n", "line 2, column 2", "decimal option"},
        {"a,b\n1.5,\"170,014\"\n", "line 2, column 2", "decimal option"},
        {"a\tb\n1,2\t170,014\n", "line 2, column 2", "decimal option"},
        {"a\tb\n1,2\t170.014\n", "line 2, column 2", "decimal option"},
        {"a;b\n0,5;1,234\n0,5;1.234\n", "line 3, column 2", "decimal option"},
        {"170,014\n12,5\n", "line 1, column 1", "separator option"},
        {"170,214\n12,500\n", "line 1, column 1", "separator option"},
        {"town,2010,2015\nOslo,5,6\n", "line 1, column 1", "header option"},
        {"town,2020,2019\nOslo,5,6\n", "line 1, column 1", "header option"},
        {"400,410\n.1,.2\n.2,.3\n.3,.4\n", "line 1, column 1", "header option"},
        {"9,4,label\n1,2,a\n3,4,a\n", "line 1, column 1", "header option"},
        {"a;b\n1;2.5\n2;3.5\n3;4,5\n", "line 4, column 2", "decimal mark"},
        {"x\n1,5\n2,5\n", "line 2, column 1", "separator option"},
        {"100 200 300\n400 500 600\n", "line 2, column 1", "separator option"},
        {"name,town\nAnn,Oslo\nBo,Rome\n", "line 1, column 1", "header option"},
        {"Title,,\na,1,2\na,3,4\n", "line 1, column 1", "header option"},
        {"1,x,3\n4,5,6\n", "line 1, column 2", "header option"},
        {"0,1\n0.5,0.25\n", "line 1, column 1", "header option"},
        {"town,2019,2020\nOslo,5,6\n", "line 1, column 1", "header option"},
        {"a,b,a\n1,2,3\n", "line 1, column 3", "name of column 1"},
        {"k,a,b\nx,1,2\nTotal,1,2\n", "line 3, column 1", "total"},
        {"n,k,a\n1,x,2\n,Total,9\n", "line 3, column 2", "total"},
        {"k,a,b\nx,1,2\ny,3,\nz,5,6\nSumme,9,8\n", "line 5, column 1", "total"},
        {"n,a,b\n1,.1,-2\n2,.2,4\n3,.4,5\n,.7,7\n", "line 5, column 2", "total"},
        {"k,a,b,c\nu,1,2,2\nv,2,2,2\nw,3,2,2\nx,4,2,2\ny,5,2,2\nTotal:,15,2,2\n", "line 7, column 1",
         "keep_last_row"},
        {"a,mean\n1,2\n2,2\n3,2\n4,2\n5,2\n15,2\n", "line 7, column 1", "total"},
        {"a,b\n1,2\n3,4\n5,(6)\n", "line 4, column 2", "as plain numbers"},
        {"k,a,b\nx,1,2\nSource: a survey,,\n", "line 3, column 1", "note"},
        {"a,b\n", "line 1", "no rows"},
        {" \n,,\n", "decode_csv", "no rows"},
        {"a,b\r\n1,caf\xE9\r\n", "line 2: byte 0xE9", "Windows-1252; save it as UTF-8"},
        {"PAR1,b\n1,caf\xE9\n", "line 2: byte 0xE9", "encoding option"},
        {"{a},b\n1,caf\xE9\n", "line 2: byte 0xE9", "encoding option"},
#ifdef TPN_WITH_ICONV
        {"\xFF\xFE-", "line 1", "UTF-16 is damaged"},
        {"\xFF\xFE\x3D\xD8--", "line 1", "UTF-16 is damaged"},
#endif
        {"\xD0\xCF\x11\xE0", "workbook", "CSV"},
        {"PK\3\4\xFF", "workbook", "CSV"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        tpn_table t = read_text(cases[i][0]);
        expect_error(TPN_ERROR_FORMAT, "decode_csv", cases[i][1], cases[i][2]);
        expect(t.column_count == 0 && !tpn_valid(t.values));
    }
}

#define WITH(text, ...) summary(read_with(text, (tpn_csv_options){__VA_ARGS__}))

TEST(options_settle_what_the_file_does_not) {
    expect_string(WITH("a;b\n1;1.234\n", .decimal = ','), "a=1 b=1234");
    expect_string(WITH("x\n1,5\n2,5\n", .separator = ';'), "x=1.5,2.5");
    expect_string(WITH(" 100  200\n400 \"500\"\n", .separator = ' '), "1=100,400 2=200,500");
    expect_string(WITH("0,1\n0.5,2\n", .header = TPN_HEADER_PRESENT), "0=0.5 1=2");
    expect_string(WITH("a,b\nc,d\n", .header = TPN_HEADER_ABSENT), "1=<a>,<c> 2=<b>,<d>");
    expect_string(WITH("\"odd\n1,2\n3,4\n", .skip_lines = 2), "1=3 2=4");
    expect_string(
        WITH("a,b\n07,2\n5+,3\n8,4\n", .text_column_count = 1, .text_columns = (const char *[]){"a"}),
        "a=<07>,<5+>,<8> b=2,3,4");
    expect_refused(read_with("1\n", (tpn_csv_options){.separator = '"'}), TPN_ERROR_ARGUMENT, "separator");
    expect_refused(read_with("1\n", (tpn_csv_options){.decimal = ';'}), TPN_ERROR_ARGUMENT, "decimal");
    expect_refused(read_with("1\n", (tpn_csv_options){.text_column_count = 1}), TPN_ERROR_ARGUMENT,
                   "text_columns");
}

TEST(utf8_is_checked_to_its_limits) {
    static const char *const bad[] = {
        "\xF4\x90\x80\x80", "\xF8\x88\x80\x80\x80", "\xF5\x80\x80\x80", "\xC1\xBF", "\xE0\x9F\xBF",
        "\xF0\x8F\xBF\xBF", "\xED\xA0\x80",         "\xED\xBF\xBF",     "\x80",     "\xE2\x82",
        "\xE2\x82x"};
    for (int i = 0; i < COUNT(bad); i++) {
        char text[32];
        (void)snprintf(text, sizeof text, "n,t\n1,%s", bad[i]);
        expect_refused(read_text(text), TPN_ERROR_FORMAT, "line 2", "not UTF-8");
    }
#define LIMITS "\xC2\x80\xDF\xBF\xE0\xA0\x80\xED\x9F\xBF\xEE\x80\x80\xF0\x90\x80\x80\xF4\x8F\xBF\xBF"
    expect_string(WITH("n,t\n1," LIMITS, .encoding = "utf8"), "n=1 t=<" LIMITS ">");
}

#ifdef TPN_WITH_ICONV
TEST(the_encoding_option_decodes_a_code_page) {
    const char *want = "n=1 caf\u00E9=<\u20ACuro>";
    expect_string(WITH("n,caf\xE9\n1,\x80uro\n", .encoding = "Windows-1252"), want);
    expect_string(WITH("\uFEFFn,caf\u00E9\n1,\u20ACuro\n", .encoding = "Windows-1252"), want);
    expect_string(WITH("n|t\n1|\x83\x7C\n", .encoding = "Shift_JIS"), "n=1 t=<\u30DD>"); /* 7C is also | */
    expect_string(WITH("n,t\n1,a", .encoding = "CP1258"), "n=1 t=<a>"); /* an accent might have followed */
    expect_string(
        summary(tpn_decode_csv(ctx, "x\0\n\0\x31\0", 6, &(tpn_csv_options){.encoding = "UTF-16LE"})), "x=1");
    expect_string(summary(tpn_decode_csv(ctx, "\xFF\xFE\0\0\x31\0\0\0", 8, NULL)), "1=1");
    expect_refused(read_text("n,caf\xE9\n1,2\n"), TPN_ERROR_FORMAT, "encoding option");
    expect_refused(read_with("n\r\n\xE9\r\n", (tpn_csv_options){.encoding = "ASCII"}), TPN_ERROR_FORMAT,
                   "line 2", "ASCII");
    expect_refused(read_with("1\n", (tpn_csv_options){.encoding = "Excel"}), TPN_ERROR_ARGUMENT, "\"Excel\"",
                   "gconv");
    expect_string(summary(tpn_decode_csv(ctx, "\0\0\xFE\xFF\0\0\0\x31", 8, NULL)), "1=1");
}
#else
TEST(other_encodings_need_iconv) {
    expect_refused(read_with("1\n", (tpn_csv_options){.encoding = "CP1252"}), TPN_ERROR_ARGUMENT,
                   "without iconv", "CP1252");
    expect_refused(read_text("\xFF\xFE--"), TPN_ERROR_ARGUMENT, "without iconv", "UTF-16");
}
#endif

TEST(quotes_make_na_a_class_in_a_column_that_is_named_as_text) {
    const char *text = "n,land\n1,\"NA\"\n2,NA\n3,\"\"\n\"NA\", \"null\" \n5,\"NO\"\n";
    expect_string(WITH(text, .text_column_count = 1, .text_columns = (const char *[]){"land"}),
                  "n=1,2,3,-,5 land=<NA>,-,-,<null>,<NO>");
    expect_string(summary(read_text(text)), "n=1,2,3,-,5 land=-,-,-,-,<NO>");
}

TEST(percentages_and_money_are_numbers) {
    static const char *const cases[][2] = {
        {"a,b\n12%,$1200\n-0.5 %,-$3.50\n0,$-4\n,7\n", "a=0.12,-0.005,0,- b=1200,-3.5,-4,7"},
        {"a;b\n12,5\u00A0%;1.200,50 \u20AC\n%7;1 200\u202F\u20AC\n", "a=0.125,0.07 b=1200.5,1200"},
        {"a,b\n\"($1,200.00)\",\u00A3 5\n$ (3),\u00A36\n", "a=-1200,-3 b=5,6"},
        {"\u20B912,5%\n\u20B913,6%\n", "1=12,13 2=0.05,0.06"},
        {"a,b\n\"$1,200\",\"-\u00A32,500\"\n$950,\u00A37\n", "a=1200,950 b=-2500,7"},
        {"id,25%,50%\n1,2.5,3\n", "id=1 25%=2.5 50%=3"},
        {"n,band\n1,$10-$20\n2,5-10%\n3,$\n", "n=1,2,3 band=<$10-$20>,<5-10%>,<$>"},
    };
    for (int i = 0; i < COUNT(cases); i++)
        expect_string(summary(read_text(cases[i][0])), cases[i][1]);
    const tpn_column *c = read_text("a,b,c,d\n1%,\u00A32,3\u20AC,4\n").columns;
    expect(c[0].unit == '%' && c[1].unit == 0xA3 && c[2].unit == 0x20AC && c[3].unit == 0);
    expect_values(read_text("0.07%,1.1%\n").values, 0.0007, 0.011); /* rounded once */
}

TEST(a_sum_by_chance_is_not_a_total) {
    static const char *const tables[] = {
        "1\n1\n2\n",
        "1,1\n1,2\n2,3\n",
        "0,0\n0,0\n0,0\n0,0\n0,0\n0,0\n",
        "1,1,1,1,1\n0,0,0,0,0\n1,1,1,1,1\n",
        "1\n-1\n1\n-1\n1\n1\n",
        "1,7,3\n1,2,4\n1,5,5\n1,6,2\n1,3,8\n5,4,1\n",
        "1\n2\n3\n4\n5\ninf\n",
        "1\n2\n4\n8\n16\n32\n64\n128\n256\n512\n1024\n2048\n4096\n8192\n16384\n32768\n",
    };
    for (int i = 0; i < COUNT(tables); i++)
        expect(read_text(tables[i]).row_count >= 3);
    expect_string(WITH("1\n2\n3\n4\n5\n15\n", .keep_last_row = true), "1=1,2,3,4,5,15");
}

TEST(a_made_up_name_is_marked_and_clashes_with_no_number) {
    tpn_table t = read_with(",0,1\n0,0.5,1.5\n", (tpn_csv_options){.header = TPN_HEADER_PRESENT});
    expect_string(summary(t), "#1=0 0=0.5 1=1.5");
    expect(t.columns[0].unnamed && !t.columns[2].unnamed);
}

TEST(an_earlier_table_settles_the_decimal_mark) {
    tpn_table t = read_text("a\tb\tc\n1,5\t2\tx\n"), mixed = read_text("a\tb\n1,5\t2.5\n");
    expect(t.columns[0].decimal == ',' && t.columns[1].decimal == ',' && t.columns[2].decimal == 0);
    expect(read_text("1,2\n").columns[0].decimal == 0);
    tpn_csv_options like = {.known_column_count = 3, .known_columns = t.columns};
    expect_string(summary(read_with("b\ta\n2.500\t2,500\n", like)), "b=2500 a=2.5");
    expect_string(summary(read_with("a\tb\n2.500\t0.5\n", like)), "a=2.5 b=0.5");
    expect_refused(read_with("a\tb\n2,500\t0.5\n", like), TPN_ERROR_FORMAT, "decimal option");
    expect_string(WITH("a\tb\n2.500\t2.500\n", .known_column_count = 2, .known_columns = mixed.columns),
                  "a=2500 b=2.5");
    expect_refused(read_with("a,b\n2.500,1\n", like), TPN_ERROR_FORMAT, "decimal option");
    expect_string(summary(read_with("a;b\n2.500;1\n", like)), "a=2500 b=1");
    like.known_columns = (tpn_column[3]){{"a", .decimal = '.'}, {"b", .decimal = '.'}, {"c", .decimal = 0}};
    expect_refused(read_with("a;b\n2,500;1\n", like), TPN_ERROR_FORMAT, "decimal option");
    expect_string(summary(read_with("a;b\n2.500;1\n", like)), "a=2.5 b=1");
    like.known_columns = (tpn_column[3]){0};
    expect_refused(read_with("1\n", like), TPN_ERROR_ARGUMENT, "known column 0");
}

static tpn_tensor number(const char *text) { return tpn_reshape(read_text(text).values, TPN_SHAPE(1)); }

TEST(numbers_round_correctly) {
    expect_same_bits(number("9007199254740993"), F64(0x1p53));
    expect_same_bits(number("2.2250738585072011e-308"), F64(0x0.fffffffffffffp-1022));
    expect_same_bits(number("2.4703282292062328e-324"), F64(0x1p-1074));
    expect_same_bits(number("1e-99999999999999999999999"), F64(0));
    expect_same_bits(number("-0.0"), F64(-0.0));
    char *above_a_tie = scratch(1100, 1);
    (void)sprintf(above_a_tie, "9007199254740993.%01000d", 1);
    expect_same_bits(number(above_a_tie), F64(0x1p53 + 2));

    for (int i = 0; i < 2000; i++) {
        char text[48];
        int exponent = i % 2 ? random_below(600) - 320 : random_below(50) - 25;
        (void)sprintf(text, "%.*fe%d", random_below(20), random_between(-10, 10), exponent);
        expect_same_bits(number(text), F64(strtod(text, NULL)));
    }
}

/* Where the machine has no locale with a decimal comma, this runs in the C locale. */
TEST(the_locale_changes_nothing) {
    (void)setlocale(LC_ALL, "de_DE.UTF-8");
    tpn_tensor values = read_text("0.5,0.12345678901234567\n").values;
    (void)setlocale(LC_ALL, "C");
    expect_values(values, 0.5, 0.12345678901234567);
}

TEST_EACH(reads_a_long_file_plain_or_gzipped, 2) {
    enum { ROWS = 20000 };
    char *text = scratch(ROWS, 32), *end = text + sprintf(text, "n;half\n");
    for (int row = 0; row < ROWS; row++)
        end += sprintf(end, "%d;%d,5\n", row, row);
    const char *path = write_file(_i ? gzipped(text_bytes(text)) : text_bytes(text));
    tpn_tensor values = tpn_load_csv(ctx, path, NULL).values;
    expect_equal(tpn_select(values, 1, 1), tpn_add_scalar(counting(TPN_F64, TPN_SHAPE(ROWS)), 0.5));
    expect(remove(path) == 0);
}

TEST(refuses_what_is_past_the_limits) {
    enum { COLUMNS = 1000001 };
    expect_refused(read_text(memset(scratch(COLUMNS, 1), ',', COLUMNS - 1)), TPN_ERROR_FORMAT,
                   "limit of 1000000");
    const char *path = write_file(zeroed(1));
    expect(truncate(path, 2000000001) == 0);
    expect_refused(tpn_load_csv(ctx, path, NULL), TPN_ERROR_FORMAT, "load_csv", FILE_PREFIX,
                   "limit of 2000000000");
    expect(remove(path) == 0);
}
