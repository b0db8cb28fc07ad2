// The grid, the review, the classes, and the end.
const SUSPECTS_AT_ONCE = 24, BUSY_POLL_MS = 20;
let like = null, gridImages = [], isDelivering = false;

async function showGrid() {
  markUnseen();
  const select = byId("grid-class"), largest = state.classes.toSorted((a, b) => b.predicted - a.predicted)[0]?.name;
  const names = [...state.classes.map(each => each.name), ...like ? [setup.none] : []];
  const chosen = like ? like.label ?? "" : names.includes(select.value) ? select.value : largest ?? "";
  select.replaceChildren(...like || !names.length ? [new Option("Choose a class", "")] : [], ...names.map(name => new Option(name, name)));
  select.value = chosen;
  Object.assign(byId("grid-new"), { value: "", hidden: !like });
  const pending = gridImages = [];
  byId("grid-tiles").replaceChildren();
  showConfirm();
  const images = like ? [like, ...(await store.grid({ like: like.id })).slice(0, -1)] : await store.grid({ class: chosen });
  if (gridImages !== pending) return;  // Another class has been chosen meanwhile.
  gridImages = images;
  byId("grid-title").textContent = like ? `These ${gridImages.length} look alike. They are` : `These ${gridImages.length} look like`;
  byId("grid-help").textContent = gridImages.length
    ? `Mark the exceptions, and confirm the rest.${like ? "" : " The marked ones are then asked about one at a time."}`
    : "The model gives this class to no further image. Teach it a few images of each class first.";
  byId("grid-tiles").replaceChildren(...gridImages.map(image => {
    const tile = element("button", { className: "tile", title: image.name, ariaPressed: "false", onclick: () => toggle(tile) }, picture(image.id, 2 * SMALL));
    tile.firstChild.loading = "eager";
    tile.dataset.image = image.id;
    return tile;
  }));
  showConfirm();
  await Promise.allSettled([...byId("grid-tiles").querySelectorAll("img")].map(image => image.decode()));
  if (gridImages === images && screen === "grid") markShown();
}

const marks = () => [...byId("grid-tiles").children].map(tile => tile.ariaPressed === "true");

function toggle(tile) {
  tile.ariaPressed = String(tile.ariaPressed !== "true");
  showConfirm();
}

function gridLabel() {
  const typed = byId("grid-new").value.normalize("NFC").trim();
  return state.classes.find(each => keyOf(each.name) === keyOf(typed))?.name ?? (typed || byId("grid-class").value);
}

function showConfirm() {
  const count = marks().filter(isMarked => !isMarked).length, name = gridLabel();
  byId("confirm").textContent = name ? `Confirm ${count} as ${isolated(name)}` : "Choose a class first";
  byId("confirm").disabled = !count || !name;
}

function moveInGrid(event) {
  const tiles = [...byId("grid-tiles").children], across = tiles.filter(tile => tile.offsetTop === tiles[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key], place = tiles.indexOf(event.target);
  if (step) tiles[place < 0 ? 0 : place + step]?.focus();
  else if (event.key === "Enter" && place >= 0) byId("confirm").click();
  else return;
  event.preventDefault();
}

byId("grid-class").onchange = () => like ? showConfirm() : showGrid();
byId("grid-new").oninput = showConfirm;
byId("invert").onclick = () => [...byId("grid-tiles").children].forEach(toggle);
byId("confirm").onclick = async event => {
  if (!isDeliberate(event)) return;
  const label = gridLabel(), isMarked = marks(), isNew = label !== byId("grid-class").value && !state.classes.some(each => each.name === label);
  if (isNew && whyNoNewClass(label)) return say(whyNoNewClass(label), true);
  const answers = gridImages.filter((_, place) => !isMarked[place]).map(image => answerFor(image, label));
  const exceptions = gridImages.filter((image, place) => isMarked[place] && !like && !image.isTaken);
  const classes = isNew ? { was: classList(), now: [...classList(), { name: label, sources: [] }] } : undefined;
  markUnseen();
  const error = await commit({ answers, classes }, `${counted(answers.length, "image")} confirmed as ${isolated(label)}.`);
  if (error) {
    const place = gridImages.findIndex(image => image.id === error.image);
    if (place >= 0) {
      gridImages[place].isTaken = true;
      toggle(byId("grid-tiles").children[place]);
      say(`${error.message} It is now marked, and you can confirm the others.`, true);
    }
    return markShown();
  }
  forget(answers.map(each => each.id));
  waiting = [...exceptions, ...waiting.filter(image => !exceptions.some(each => each.id === image.id))];
  if (screen === "grid") await (like || exceptions.length ? ask() : showGrid());
  like = null;
};

async function showReview() {
  const all = await store.answers(), ofSource = all.filter(each => each.purpose === "source"), ofTarget = all.filter(each => each.purpose !== "source");
  const caption = each => each.label && each.dispute ? `${isolated(each.author === store.author() ? "You" : each.author)}: ${isolated(each.label)}. The model: ${isolated(each.dispute)}.`
    : whatWasSaid(each) || (each.purpose === "source" && isolated(each.label));
  const tile = each => element("button", { className: "tile", title: each.name, onclick: () => ask(each) }, picture(each.id, SMALL),
    caption(each) || (each.purpose === "check" && element("span", { className: "tag", textContent: "check" })));
  const group = (title, images) => images.length ? [element("h2", { textContent: `${title} (${images.length})` }), element("div", { className: "tiles" }, ...images.map(tile))] : [];
  const help = [
    all.length ? "Click an image to change its answer." : "There is no answer yet.",
    all.some(each => each.dispute) && "Where the model disputes a label, it may well be the model that is wrong.",
    ofSource.length && "The model learns corrections of the source at Finish. Your files are never changed.",
  ];
  byId("review").replaceChildren(
    element("p", { className: "note", textContent: help.filter(Boolean).join(" ") }),
    ...group("People disagree", ofTarget.filter(each => each.opinions)),
    ...group("Disputed by the model", ofTarget.filter(each => each.dispute)),
    ...group("The likeliest mistakes in the source", ofSource.filter(each => !each.label).slice(0, SUSPECTS_AT_ONCE)),
    ...[...state.classes.map(each => each.name), setup.none].flatMap(name => group(isolated(name), ofTarget.filter(each => each.label === name && !each.dispute))),
    ...group("Reviewed labels of the source", ofSource.filter(each => each.label)));
}

// The answers of the class `name` become `label`, together with the new list of classes.
async function editClass(name, label, edited, words) {
  // An answer or an edit that is still on its way goes first. It may be this very edit, asked for twice.
  while (isBusy) await new Promise(resolve => setTimeout(resolve, BUSY_POLL_MS));
  const was = classList();
  if (name && !was.some(each => each.name === name)) return;
  const now = edited(was);
  isBusy = true;
  const all = await Promise.resolve(store.answers()).finally(() => { isBusy = false; });
  const answers = all.filter(each => each.label === name && each.purpose !== "source").map(each => answerFor(each, label));
  await commit({ answers, classes: { was, now, moved: name && label ? { [name]: label } : {} } }, words);
  current = null;
  await open(screen);
}

// Nothing changes until Enter or a button says so.
function classRow({ name, locked: disabled }) {
  const without = classes => classes.filter(each => each.name !== name);
  const input = element("input", { className: "grow", value: name, dir: "auto", maxLength: 100, ariaLabel: `The name of ${name}`, disabled, oninput: () => { save.hidden = input.value === name; } });
  const select = element("select", { ariaLabel: `Merge ${name} into`, disabled, onchange: () => { join.hidden = !select.value; } });
  const rename = event => {
    event.preventDefault();
    const label = input.value.normalize("NFC").trim(), objection = whyNoNewClass(label, without(state.classes));
    if (objection) say(objection, true);
    else if (label !== name) editClass(name, label, all => all.map(each => each.name === name ? { ...each, name: label } : each), `${isolated(name)} is now called ${isolated(label)}.`);
  };
  const merged = all => without(all).map(each => each.name === select.value ? { ...each, sources: [...each.sources, ...all.find(own => own.name === name).sources].sort() } : each);
  const button = (textContent, act) => element("button", { type: "button", textContent, disabled, onclick: event => event.detail > 1 || act() });
  const save = element("button", { textContent: "Rename", hidden: true });
  const join = Object.assign(button("Merge", () => editClass(name, select.value, merged, `${isolated(name)} is merged into ${isolated(select.value)}.`)), { hidden: true });
  const row = element("form", { className: "row", title: disabled ? "This class is fixed by the run." : "", onsubmit: rename },
    input, save, element("small"), select, join, button("Remove", () => editClass(name, "", without, `${isolated(name)} is removed.`)));
  row.dataset.name = name;
  return row;
}

// A row that is still needed stays in its place, and so keeps its focus and what was typed.
function showClassList() {
  const list = byId("class-list"), names = state.classes.map(each => each.name);
  for (const row of [...list.children].filter(row => !names.includes(row.dataset.name))) row.remove();
  state.classes.forEach((own, place) => {
    const row = [...list.children].find(row => row.dataset.name === own.name) ?? classRow(own), select = row.querySelector("select"), chosen = select.value;
    if (list.children[place] !== row) list.insertBefore(row, list.children[place] ?? null);
    row.querySelector("small").textContent = [counted(own.answers, "answer"), own.predicted != null && `about ${counted(own.predicted, "image")}`].filter(Boolean).join(", ");
    select.replaceChildren(new Option("Merge into…", ""), ...names.filter(name => name !== own.name).map(name => new Option(name, name, false, name === chosen)));
    select.onchange();
  });
}

byId("add").onsubmit = async event => {
  event.preventDefault();
  const name = byId("added").value.normalize("NFC").trim(), objection = whyNoNewClass(name);
  if (objection) return say(objection, true);
  byId("added").value = "";
  await editClass(null, "", all => [...all, { name, sources: [] }], `${isolated(name)} is added.`);
};

function showEnd() {
  const open = setup.live ? skipped.filter(image => image.purpose === "check").length : state.queue.length, finish = state.finish;
  const gaps = setup.live ? "Each counts as a mistake until it has an answer." : "Those that were drawn at random count as mistakes.";
  byId("gaps").textContent = open ? `${counted(open, setup.live ? "check image has" : "image has", setup.live ? "check images have" : "images have")} no answer. ${gaps}` : "";
  byId("gaps").style.color = "var(--bad)";
  const isRunning = finish?.stage === "running", hasFailed = isDelivering && finish?.stage === "failed";
  byId("end-title").textContent = isRunning ? "Finishing…" : hasFailed ? "It could not finish. Your answers are saved." : !state.queue.length ? "Every image has an answer" : setup.live ? "Finish" : "Save";
  if (!finish) return;
  byId("deliver").disabled = isRunning;
  byId("deliver-without").hidden = !(hasFailed && finish.lacks_images);
  Object.assign(byId("log"), { hidden: !(isRunning || hasFailed), textContent: finish.lines.join("\n") || "Loading the backbone." });
  if (!isDelivering || finish.stage !== "done") return;
  isDelivering = false;
  if (finish.has_report) location.assign("report.html");
  else say("There is no model yet: it needs answers of at least two classes.", true);
}

async function deliver(options) {
  editCount += 1;
  state = await store.deliver(options);
  isDelivering = true;
  showEnd();
}
byId("deliver").onclick = () => deliver({});
if (setup.live) byId("deliver-without").onclick = () => deliver({ without_missing: true });
