// The screen with one image.
const LARGE = 1280, SMALL = 256, SKIPPED_FOR = 10, MANY_CLASSES = 8, MEANT_AS_NAME_MS = 700;
const PURPOSES = { teach: "To teach", check: "A random image, to check", source: "Of the source" };
const search = byId("search");
// `waiting` are the exceptions of a grid. A skipped image comes back after some more answers.
let current = null, waiting = [], skipped = recalled("skipped", []), drawnClasses = "", lastKey = null;
// Once a search has failed or has been erased, a digit in its box is a shortcut again.
let isSearchOver = false;

function upcoming() {
  const isSkipped = image => skipped.some(each => each.id === image.id);
  return [...waiting, ...skipped.filter(each => each.wait <= 0), ...state.queue.filter(image => !isSkipped(image)), ...skipped];
}

async function ask(image) {
  current = image ?? upcoming()[0] ?? null;
  if (!current) return open("end");
  reveal("one");
  markUnseen();
  search.value = "";
  document.activeElement.blur();
  resetView();
  const shown = current;
  byId("picture").src = store.picture(shown.id, LARGE);
  byId("name").textContent = `${PURPOSES[shown.purpose]}: ${isolated(shown.name)}\n${whatWasSaid(shown)}`.trim();
  byId("clear").hidden = !shown.label;
  byId("like").hidden = !setup.live || shown.purpose !== "teach";
  byId("why").hidden = !state.has_maps || shown.purpose !== "teach";
  byId("why").ariaPressed = "false";
  byId("similar").hidden = true;
  showClasses();
  showProgress();
  const isVisible = await byId("picture").decode().then(() => true, () => false);
  if (current !== shown || screen !== "one") return;
  if (!isVisible && setup.live) return say("This image cannot be shown: its file is gone or has changed, or the tool has stopped. Skip it.", true);
  byId("picture").dataset.image = shown.id;
  markShown();
  for (const next of upcoming().slice(0, 4)) new Image().src = store.picture(next.id, LARGE);
}

function whatWasSaid({ opinions = [], given, dispute }) {
  const said = [...opinions, ...given ? [["The source", given], ["The model", dispute]] : []];
  return said.map(([author, label]) => `${isolated(author)}: ${isolated(label)}.`).join(" ");
}

// A first answer stands beside anyone else's. One that is given under Review replaces them.
const answerFor = ({ id, name, purpose, label: was = "", is_independent, opinions }, label) =>
  ({ id, name, purpose, was, label, is_independent: is_independent ?? !(was || opinions || purpose === "source") });

function forget(ids) {
  waiting = waiting.filter(image => !ids.includes(image.id));
  skipped = skipped.filter(image => !ids.includes(image.id)).map(image => ({ ...image, wait: image.wait - 1 }));
  remember("skipped", skipped);
  if (ids.includes(current?.id)) current = null;
}

async function answer(label, event, classes) {
  if (screen !== "one" || !current || !isDeliberate(event)) return false;
  const given = answerFor(current, label), name = isolated(given.name);
  markUnseen();
  const error = await commit({ answers: [given], classes }, label ? `${name} is ${isolated(label)}.` : `${name} has no answer now.`);
  if (error && !error.image) return markShown();
  forget([given.id]);
  if (screen === "one") await (given.is_independent ? ask() : open("review"));
  return !error;
}

async function skip(event) {
  if (isBusy || isRepeat(event) || !current) return;
  actedAt = performance.now();
  const image = current;
  forget([image.id]);
  if (!answerFor(image).is_independent) return open("review");
  skipped.push({ ...image, wait: SKIPPED_FOR });
  remember("skipped", skipped);
  say(`${isolated(image.name)} will come back.`);
  markUnseen();
  // Another page may have been given the next image meanwhile, and must not be given it afterwards.
  await refresh().catch(complain);
  await ask();
  await refresh();
}

function addTyped(event) {
  const name = search.value.normalize("NFC").trim(), objection = whyNoNewClass(name);
  if (objection) return say(objection, true);
  answer(name, event, { was: classList(), now: [...classList(), { name, sources: [] }] });
}

// Digits are shortcuts, unless a name starts with one. Names of one digit are then their own keys.
function shortcuts() {
  const names = state.classes.map(each => each.name), numbered = names.filter(name => /^\d/.test(name));
  if (!numbered.length) return new Map([["0", setup.none], ...names.slice(0, 9).map((name, place) => [String(place + 1), name])]);
  return new Map([["Delete", setup.none], ...numbered.every(name => name.length === 1) ? numbered.map(name => [name, name]) : []]);
}

const matching = () => [...state.classes.map(each => each.name), setup.none].filter(name => loosely(name).includes(loosely(search.value)));

function showClasses() {
  const drawn = JSON.stringify(state.classes.map(each => [each.name, each.examples]));
  if (drawn !== drawnClasses) {
    drawChoices();
    drawExamples();
    drawnClasses = drawn;
  }
  const shown = new Set(matching());
  for (const part of [...byId("choices").children, ...byId("examples").children]) part.hidden = !shown.has(part.dataset.name);
  for (const button of byId("choices").children) button.setAttribute("aria-pressed", button.dataset.name === current?.label);
  byId("new").disabled = Boolean(whyNoNewClass(search.value.trim()));
}

function drawChoices() {
  const keys = new Map([...shortcuts()].map(([key, name]) => [name, key])), names = [...state.classes.map(each => each.name), setup.none];
  if (JSON.stringify([...byId("choices").children].map(button => button.dataset.name)) === JSON.stringify(names)) return;
  byId("choices").className = state.classes.length > MANY_CLASSES ? "many" : "";
  byId("choices").replaceChildren(...names.map(name => {
    const scroll = () => byId("examples").scrollTo(0, [...byId("examples").children].find(row => row.dataset.name === name)?.offsetTop ?? byId("examples").scrollTop);
    const button = element("button", { onclick: event => answer(name, event), onpointerenter: scroll, onfocus: scroll },
      keys.has(name) && element("kbd", { textContent: keys.get(name) }), element("bdi", { textContent: name }));
    button.dataset.name = name;
    return button;
  }));
}

function drawExamples() {
  // A row that has not changed stays, and so keeps its pictures.
  const earlier = new Map([...byId("examples").children].map(row => [row.dataset.drawn, row]));
  byId("examples").replaceChildren(...state.classes.filter(each => each.examples.length).map(({ name, examples }) => {
    const drawn = JSON.stringify([name, examples]);
    if (earlier.has(drawn)) return earlier.get(drawn);
    const tiles = examples.map(example => element("button", { className: "tile", title: `Compare with an example of ${name}`, onclick: () => compare(example.id, name) },
      picture(example.id, SMALL), example.is_answer && element("span", { className: "tag", textContent: "answered" })));
    const row = element("div", {}, element("h3", {}, element("bdi", { textContent: name })), element("div", { className: "strip" }, ...tiles));
    Object.assign(row.dataset, { name, drawn });
    return row;
  }));
}

// Only on request, since a person who sees the model's answer tends to follow it.
async function toggleMap() {
  const shown = current, button = byId("why"), isOn = button.ariaPressed !== "true";
  if (button.hidden) return;
  const { label, picture: map, similar = [] } = isOn ? await store.explain(shown.id) : {};
  if (current !== shown) return;
  button.ariaPressed = String(isOn);
  byId("picture").src = map ?? store.picture(shown.id, LARGE);
  byId("similar").hidden = !similar.length;
  byId("similar").lastChild.replaceChildren(...similar.map(other => element("button", { className: "tile", onclick: () => compare(other.id, other.label) },
    picture(other.id, SMALL), element("bdi", { textContent: other.label }))));
  say(!isOn ? "" : label ? `The tint shows what speaks for ${isolated(label)}, the model's answer.` : "The tint shows where this image is unlike the others.");
}

function compare(id, name) {
  byId("compare-image").src = store.picture(current.id, LARGE);
  byId("compare-example").src = store.picture(id, LARGE);
  byId("compare-name").textContent = name;
  byId("compare").showModal();
}

byId("skip").onclick = skip;
byId("why").onclick = toggleMap;
byId("clear").onclick = event => answer("", event);
byId("new").onclick = addTyped;
byId("like").onclick = () => { say(""); like = current; open("grid"); };
byId("purpose").onchange = async () => { await refresh(); await ask(); };
search.oninput = () => { isSearchOver = !search.value; showClasses(); };
search.onfocus = search.onclick = () => { isSearchOver = false; };
search.onkeydown = event => { if (event.key === "Enter" && event.shiftKey) { event.preventDefault(); addTyped(); } };

byId("find").onsubmit = event => {
  event.preventDefault();
  const typed = search.value.trim(), found = matching();
  const exact = found.filter(name => keyOf(name) === keyOf(typed)), [name, ...others] = exact.length ? exact : found;
  isSearchOver = name === undefined;
  if (!typed) say("Type a class's name first.", true);
  else if (name === undefined) say(`No class is called ${isolated(typed)}. Shift and Enter add it.`, true);
  else if (others.length) say(`${found.length} classes match ${isolated(typed)}. Type more, or click one.`, true);
  else answer(name);
};

// A digit that more of a name follows at once was no shortcut, so its answer is taken back.
async function retype(key) {
  const pressed = lastKey;
  pressed.typed += key;
  if (pressed.typed.length > 2) return;
  if (await pressed.answered) await undo();
  search.value = pressed.typed;
  search.focus();
  lastKey = null;
  showClasses();
  say("");
}

document.onkeydown = event => {
  const isTyping = event.target.matches("input:not([type=range]), select"), isLetter = [...event.key].length === 1;
  if (!state || byId("compare").open || event.altKey) return;
  if (event.key === "Escape" && screen === "one") return ask(current);
  const hasModifier = event.ctrlKey || event.metaKey;
  if (event.target === search && isSearchOver && /^\d$/.test(event.key) && shortcuts().has(event.key)) search.blur();
  else if (isTyping) return;
  // Among the classes' names, Backspace is meant for a letter.
  if ((event.key === "Backspace" && screen !== "classes") || (hasModifier && event.key.toLowerCase() === "z")) return (event.shiftKey ? redo : undo)(event);
  if (screen === "grid") return moveInGrid(event);
  if (screen !== "one" || hasModifier || (event.target.matches("[type=range]") && !isLetter)) return;
  const isSoon = lastKey && (lastKey.typed.length > 1 || (performance.now() - lastKey.at < MEANT_AS_NAME_MS && !/[\d+?]/.test(event.key)));
  if (isSoon && (isLetter || (event.key === "Enter" && lastKey.typed.length > 1))) {
    event.preventDefault();
    if (isLetter) retype(event.key);
  } else if (shortcuts().has(event.key)) {
    event.preventDefault();
    if (isDeliberate(event)) lastKey = { typed: isLetter ? event.key : "", at: isLetter ? performance.now() : -Infinity, answered: answer(shortcuts().get(event.key), event) };
  } else if (event.key === "ArrowRight") skip(event);
  else if (event.key === "+") zoomTo(frame.className ? 1 : 3);
  else if (event.key === "?") toggleMap();
  else if (isLetter && event.key !== " ") search.focus();
};
