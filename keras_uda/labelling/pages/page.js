// What all screens share: the state, edits and Undo, and the progress.
const store = setup.live ? serverStore() : browserStore();
const byId = id => document.getElementById(id);
const edits = recalled("edits", []), undone = recalled("undone", []);
const POLL_MS = 1000, MAX_UNDONE = 200;
// Nobody has seen an image in less time, so an answer that quick was meant for the one before.
const GLANCE_MS = 150, DOUBLE_CLICK_MS = 500;
let state, screen = "one", isBusy = false, editCount = 0, shownAt = Infinity, actedAt = 0, isLost = false;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// Names may run from right to left, and must not reorder the words around them.
const isolated = name => `\u2068${name}\u2069`;
const counted = (count, noun, plural = `${noun}s`) => `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
const percent = share => `${Math.round(100 * share)}%`;
const picture = (id, side) => element("img", { src: store.picture(id, side), alt: "", loading: "lazy" });

// As the run compares names: case, spaces, _ and - do not count. A search ignores accents too.
function keyOf(name) {
  name = name.normalize("NFKC").trim();
  if (/^\d+$/.test(name)) return name.replace(/^0+(?=\d)/, "");
  return name.length === 1 ? name : name.toLowerCase().replace(/(?<=\p{L})[\s_-]+(?=[\p{L}\p{N}])|(?<=\d)[\s_-]+(?=\p{L})/gu, "");
}
const loosely = name => name.normalize("NFKD").replace(/[\p{M}\s_-]/gu, "").toLowerCase();
const classList = () => state.classes.map(({ name, sources }) => ({ name, sources }));

function say(text, isError = false) {
  Object.assign(byId("message"), { textContent: text, className: isError ? "error" : "" });
}

function whyNoNewClass(name, others = state.classes) {
  if (!name) return "A class needs a name.";
  if ([setup.none, "none", "unknown"].map(keyOf).includes(keyOf(name))) return `${isolated(name)} is the answer for an image of no class, and cannot be one.`;
  const same = others.find(each => keyOf(each.name) === keyOf(name));
  return same && `There is a class ${isolated(same.name)} already.`;
}

const isRepeat = event => event?.repeat || (event?.detail > 1 && performance.now() - actedAt < DOUBLE_CLICK_MS);
const isDeliberate = event => !isBusy && !isRepeat(event) && performance.now() - shownAt >= GLANCE_MS;

function complain(error) {
  say(error.message, true);
  isLost = Boolean(error.isLost);
}

function markUnseen() {
  shownAt = Infinity;
  delete document.body.dataset.ready;
}

function markShown() {
  markUnseen();
  const moment = shownAt = performance.now();
  setTimeout(() => { if (shownAt === moment) document.body.dataset.ready = ""; }, GLANCE_MS + 5);
}

// The page moves on only once the edit is stored. Returns the error if it is not.
async function send(edit, words) {
  isBusy = true;
  actedAt = performance.now();
  editCount += 1;
  try {
    state = await store.change(edit, { purpose: byId("purpose").value });
    edit.revision = state.revision;
    isLost = false;
    say(words);
  } catch (error) {
    complain(error);
    state = await Promise.resolve(store.state({ purpose: byId("purpose").value })).catch(() => state);
    return error;
  } finally {
    isBusy = false;
  }
}

async function commit(edit, words) {
  edit = { ...edit, author: store.author() };
  const error = await send(edit, words);
  if (!error) {
    edits.push({ edit, words });
    undone.length = 0;
  }
  keepEdits();
  return error;
}

function keepEdits() {
  remember("edits", edits.slice(-MAX_UNDONE));
  remember("undone", undone.slice(-MAX_UNDONE));
  showProgress();
}

// Undo sends the last edit's inverse, and Redo the inverse of that.
async function reverse(from, to, verb, event) {
  if (isBusy || isRepeat(event) || !from.length) return;
  const { edit, words } = from.at(-1);
  const answers = edit.answers.map(answer => ({ ...answer, was: answer.label, label: answer.was }));
  const inverse = { ...edit, answers, undoes: edit.revision, classes: edit.classes && { was: edit.classes.now, now: edit.classes.was } };
  const error = await send(inverse, `${verb}: ${words}`);
  // After a lost connection the step stays, to be tried again. One that is refused would block the earlier ones.
  if (error?.isLost) return;
  from.pop();
  if (!error) to.push({ edit: inverse, words });
  keepEdits();
  const answered = error ? [] : answers.filter(each => each.label).map(each => each.id);
  if (answered.length) forget(answered);
  const [first, ...others] = answers, isAskedAgain = !error && screen !== "classes" && first && !others.length && !first.label;
  await (isAskedAgain ? ask(first) : open(screen));
}
const undo = event => reverse(edits, undone, "Undone", event), redo = event => reverse(undone, edits, "Redone", event);

function showProgress() {
  const progress = state.progress, accuracy = progress.accuracy;
  byId("progress").className = progress.is_done ? "done" : "";
  byId("headline").textContent = `${progress.headline}.`;
  const isAhead = setup.live && current && !progress.is_done && !byId("purpose").value && current.purpose !== progress.purpose;
  byId("detail").textContent = progress.detail + (isAhead ? " That starts after this image." : "");
  byId("undo").disabled = !edits.length;
  byId("redo").disabled = !undone.length;
  if (setup.live) byId("report").hidden = !state.finish.has_report;
  if (setup.live) byId("finish").textContent = state.finish.stage === "running" ? "Finishing…" : "Finish";
  byId("notices").textContent = (state.notices ?? []).join("\n");
  byId("interval").hidden = !accuracy;
  document.body.toggleAttribute("data-learning", Boolean(progress.is_learning));
  if (setup.live) byId("counts").textContent = [
    `${progress.taught} taught, ${progress.checked} checked`,
    `${state.classes.filter(each => each.answers).length} of ${counted(state.classes.length, "class", "classes")} seen`,
    progress.changed !== null && `${percent(progress.changed)} of the predictions now differ from the first ones`,
    progress.still_learns !== null && (progress.still_learns ? "teaching still helps" : "teaching has levelled off"),
  ].filter(Boolean).join(" · ");
  if (!accuracy) return;
  Object.assign(byId("span").style, { left: percent(accuracy.low), width: percent(accuracy.high - accuracy.low) });
  byId("goal").style.left = percent(progress.goal);
  byId("accuracy").textContent = `Accuracy ${percent(accuracy.estimate)}, between ${percent(accuracy.low)} and ${percent(accuracy.high)}. The goal is ${percent(progress.goal)}.`;
}

async function refresh() {
  const before = editCount, found = await store.state({ showing: current?.id, purpose: byId("purpose").value, grid: screen === "grid" });
  if (isLost) say("The connection is back. Repeat the last step, if it was not stored.");
  isLost = false;
  if (isBusy || before !== editCount) return;  // An edit has brought a newer state meanwhile.
  state = found;
  showProgress();
  if (screen === "one") showClasses();
  if (screen === "end") showEnd();
}

function reveal(name) {
  screen = name;
  for (const section of document.querySelectorAll("main > section")) section.hidden = section.id !== name;
  for (const tab of document.querySelectorAll("nav button")) tab.setAttribute("aria-current", tab.value === name);
}

async function open(name) {
  reveal(name);
  const show = { one: () => ask(current), grid: showGrid, review: showReview, classes: showClassList, end: showEnd };
  await show[name]();
}

async function start() {
  reveal("one");
  addEventListener("unhandledrejection", event => complain(event.reason));
  for (const tab of document.querySelectorAll("nav button")) tab.onclick = () => { say(""); tab.blur(); like = null; open(tab.value); };
  byId("undo").onclick = undo;
  byId("redo").onclick = redo;
  byId("author").value = recalled("author", "");
  byId("author").oninput = () => remember("author", byId("author").value);
  byId("author").onkeydown = event => { if (event.key === "Enter") event.target.blur(); };
  byId("finish").onclick = async () => { say(""); await open("end"); byId("deliver").focus(); };
  state = await store.state();
  showProgress();
  isDelivering = state.finish?.stage === "running";
  await (isDelivering ? open("end") : ask());
  if (screen === "one") say("Click a class, press its key, or type its name and Enter. Click the image to zoom, and an example to compare.");
  if (!setup.live) addEventListener("storage", refresh);
  while (setup.live) {
    await new Promise(resolve => setTimeout(resolve, state.progress.is_learning ? POLL_MS / 4 : POLL_MS));
    if (!document.hidden) await refresh().catch(complain);
  }
}
