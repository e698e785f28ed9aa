// The card that picks a lesson, and shows its words.
import {byId, fill, html, onPress, prose, setEnabled} from "./dom.js";
import {lessons} from "./lessons.js";

// Returns the function that shows a lesson, or none for undefined.
export function createLessonCard(onPick) {
    const picker = byId("lesson"),
        restart = byId("restart-lesson"),
        previous = byId("previous-lesson"),
        next = byId("next-lesson");
    const own = html("option", {value: -1, hidden: ""}, "Your own program");
    fill(
        picker,
        own,
        lessons.map(({title}, i) => html("option", {value: i}, `${i + 1}. ${title}`)),
    );
    const pick = offset => onPick(lessons[Number(picker.value) + offset]);
    picker.addEventListener("change", () => pick(0));
    onPress(previous, () => pick(-1));
    onPress(next, () => pick(1));
    onPress(restart, () => pick(0));

    return lesson => {
        const index = lessons.indexOf(lesson);
        picker.value = index;
        setEnabled(restart, index >= 0);
        setEnabled(previous, index > 0);
        setEnabled(next, index + 1 < lessons.length);
        byId("lesson-words").hidden = !lesson;
        if (!lesson) return;
        for (const part of ["text", "question", "answer"]) fill(byId(`lesson-${part}`), prose(lesson[part]));
        byId("lesson-reveal").open = false;
    };
}
