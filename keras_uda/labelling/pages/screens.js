// The grid, the review, the classes, and the end.
let like = null, gridImages = [], isDelivering = false;

async function showGrid() {
  markUnseen();
  const select = byId("grid-class"), largest = state.classes.toSorted((a, b) => b.predicted - a.predicted)[0]?.name;
  const names = [...state.classes.map(each => each.name), ...like ? [setup.none] : []];
  const chosen = like ? like.label ?? "" : names.includes(select.value) ? select.value : largest ?? "";
  select.replaceChildren(...like || !names.length ? [new Option("Choose a class", "")] : [], ...names.map(name => new Option(name, name)));
  select.value = chosen;
  gridImages = [];
  byId("grid-tiles").replaceChildren();
  showConfirm();
  gridImages = like ? [like, ...(await store.grid({ like: like.id })).slice(0, -1)] : await store.grid({ class: chosen });
  byId("grid-title").textContent = like ? `These ${gridImages.length} look alike. They are` : `These ${gridImages.length} look like`;
  byId("grid-help").textContent = gridImages.length
    ? `Mark the exceptions, and confirm the rest. ${like ? "A new class is added under Classes." : "The marked ones are then asked about one at a time."}`
    : "The model gives this class to no further image. Teach it a few images of each class first.";
  byId("grid-tiles").replaceChildren(...gridImages.map(image => {
    const tile = element("button", { className: "tile", title: image.name, ariaPressed: "false", onclick: () => toggle(tile) }, picture(image.id, 2 * SMALL));
    tile.firstChild.loading = "eager";
    tile.dataset.image = image.id;
    return tile;
  }));
  showConfirm();
  await Promise.allSettled([...byId("grid-tiles").querySelectorAll("img")].map(image => image.decode()));
  markShown();
}

const marks = () => [...byId("grid-tiles").children].map(tile => tile.ariaPressed === "true");

function toggle(tile) {
  tile.ariaPressed = String(tile.ariaPressed !== "true");
  showConfirm();
}

function showConfirm() {
  const count = marks().filter(isMarked => !isMarked).length, name = byId("grid-class").value;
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
byId("invert").onclick = () => [...byId("grid-tiles").children].forEach(toggle);
byId("confirm").onclick = async event => {
  if (!isDeliberate(event)) return;
  const label = byId("grid-class").value, isMarked = marks();
  const answers = gridImages.filter((_, place) => !isMarked[place]).map(image => ({ ...image, was: image.label ?? "", label }));
  const exceptions = like ? [] : gridImages.filter((_, place) => isMarked[place]);
  markUnseen();
  if (!await commit({ answers }, `${counted(answers.length, "image")} confirmed as ${isolated(label)}.`)) return showGrid();
  forget(answers.map(each => each.id));
  waiting = [...exceptions, ...waiting.filter(image => !exceptions.some(each => each.id === image.id))];
  await (like || exceptions.length ? ask() : showGrid());
  like = null;
};

async function showReview() {
  const answers = await store.answers(), disputed = answers.filter(each => each.dispute);
  const tile = each => element("button", { className: "tile", title: each.name, onclick: () => ask(each) }, picture(each.id, SMALL),
    each.dispute ? `You: ${isolated(each.label)}. The model: ${isolated(each.dispute)}.` : each.purpose === "check" && element("span", { className: "tag", textContent: "check" }));
  const group = (title, images) => images.length ? [element("h2", { textContent: `${title} (${images.length})` }), element("div", { className: "tiles" }, ...images.map(tile))] : [];
  const help = answers.length ? "Click an image to change its answer." : "There is no answer yet.";
  byId("review").replaceChildren(
    element("p", { className: "note", textContent: help + (disputed.length ? " Where the model disputes one, it may well be the model that is wrong." : "") }),
    ...group("Disputed by the model", disputed),
    ...[...state.classes.map(each => each.name), setup.none].flatMap(name => group(isolated(name), answers.filter(each => each.label === name && !each.dispute))));
}

// The answers of the class `name` become `label`, together with the new list of classes.
async function editClass(name, label, now, words) {
  if (isBusy) return;
  const answers = (await store.answers()).filter(each => each.label === name).map(({ id, name: file, purpose }) => ({ id, name: file, purpose, was: name, label }));
  await commit({ answers, classes: { was: classList(), now } }, words);
  current = null;
  showClassList();
}

function classRow(own) {
  const name = own.name, others = classList().filter(each => each.name !== name), disabled = own.locked;
  const rename = ({ target }) => {
    const label = target.value.normalize("NFC").trim(), objection = whyNoNewClass(label, others);
    if (objection) { target.value = name; return say(objection, true); }
    editClass(name, label, classList().map(each => each.name === name ? { ...each, name: label } : each), `${isolated(name)} is now called ${isolated(label)}.`);
  };
  const merge = ({ target: { value: label } }) => editClass(
    name, label, others.map(each => each.name === label ? { ...each, sources: [...each.sources, ...own.sources].sort() } : each), `${isolated(name)} is merged into ${isolated(label)}.`);
  const sizes = [counted(own.answers, "answer"), own.predicted != null && `about ${counted(own.predicted, "image")}`];
  const row = element("div", { className: "row", title: disabled ? "This class is fixed by the run." : "" },
    element("input", { className: "grow", value: name, dir: "auto", maxLength: 100, ariaLabel: `The name of ${name}`, disabled, onchange: rename }),
    element("small", { textContent: sizes.filter(Boolean).join(", ") }),
    element("select", { ariaLabel: `Merge ${name} into`, disabled, onchange: merge }, new Option("Merge into…", ""), ...others.map(each => new Option(each.name, each.name))),
    element("button", { textContent: "Remove", disabled, onclick: event => event.detail > 1 || editClass(name, "", others, `${isolated(name)} is removed.`) }));
  row.dataset.name = name;
  return row;
}

function showClassList() {
  byId("class-list").replaceChildren(...state.classes.map(classRow));
}

byId("add").onsubmit = async event => {
  event.preventDefault();
  const name = byId("added").value.normalize("NFC").trim(), objection = whyNoNewClass(name);
  if (objection) return say(objection, true);
  byId("added").value = "";
  await editClass(null, "", [...classList(), { name, sources: [] }], `${isolated(name)} is added.`);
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
