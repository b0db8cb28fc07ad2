// Where the answers are kept: on the tool's server, or for label.html in the browser.
// An edit has `answers`, each with an image's `id`, `purpose`, what it `was` and its `label`.
// It has an `author`, and may also have `classes`, as they `was` and as they are `now`.
const setup = JSON.parse(document.getElementById("setup").textContent);
const PATIENCE_MS = 60_000;
const randomName = () => Math.random().toString(36).slice(2, 8);
const typedName = () => document.getElementById("author").value.normalize("NFC").trim();

function serverStore() {
  // A duplicated tab inherits its storage, and must still get a name of its own.
  const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
  const pageName = (isReload && recalled("page")) || randomName();
  remember("page", pageName);

  async function request(path, query = {}, body = undefined) {
    const given = Object.entries({ page: pageName, ...query }).filter(([, value]) => value);
    const sending = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    // A line that falls silent would leave the page waiting for ever, and deaf to every key.
    const options = { ...sending, signal: AbortSignal.timeout(PATIENCE_MS) };
    const response = await fetch(`${path}?${new URLSearchParams(given)}`, options).catch(() => null);
    const found = await response?.json().catch(() => null);
    if (!found) throw Object.assign(new Error("The tool has stopped, or the connection is lost. The earlier answers are saved. If it does not come back, start keras-uda label again, and open its new address."), { isLost: true });
    if (!response.ok) throw Object.assign(new Error(found.error), { isConflict: response.status === 409, image: found.image });
    return found;
  }

  return {
    author: () => typedName() || `page ${pageName}`,
    state: query => request("state", query),
    change: (edit, query) => request("change", query, edit),
    answers: () => request("answers"),
    grid: query => request("grid", query),
    explain: id => request(`explain/${id}`),
    deliver: options => request("finish", options, {}),
    picture: (id, side) => `image/${id}${side ? `?side=${side}` : ""}`,
  };
}

function browserStore() {
  const images = setup.images.map((image, place) => ({ ...image, id: String(place) }));
  let work = { answers: {}, added: [] };

  // Another tab may have answered meanwhile, so every use starts by reading.
  function withWork(change) {
    try { work = JSON.parse(localStorage.getItem(setup.key)) ?? work; } catch { /* It is said below. */ }
    if (!change) return;
    change();
    try { localStorage.setItem(setup.key, JSON.stringify(work)); }
    catch { setTimeout(say, 0, "This browser cannot keep your work. Save the file before you close the page.", true); }
  }

  function state() {
    withWork();
    const answered = images.filter(image => work.answers[image.id]);
    const described = (name, sources, own = []) => {
      const given = answered.filter(image => work.answers[image.id] === name);
      const examples = [...own, ...given.slice(-4).map(image => ({ id: image.id, is_answer: true }))];
      return { name, sources, locked: sources.length > 0, answers: given.length, examples };
    };
    return {
      classes: [
        ...setup.classes.map((name, number) => described(name, [name], setup.examples[number].map((_, place) => ({ id: `${number}-${place}` })))),
        ...work.added.map(name => described(name, [])),
      ],
      queue: images.filter(image => !work.answers[image.id]),
      progress: {
        headline: `${answered.length} of ${images.length} labelled`,
        detail: "This browser keeps your work. Answer the hard ones too, and then save.",
        is_done: answered.length === images.length,
      },
    };
  }

  function change(edit) {
    withWork(() => {
      const taken = edit.answers.find(answer => ![answer.was, answer.label].includes(work.answers[answer.id] ?? ""));
      if (taken) throw Object.assign(new Error(`Another tab has answered that image as ${work.answers[taken.id] || "nothing"}, which is kept.`), { isConflict: true, image: taken.id });
      for (const answer of edit.answers) work.answers[answer.id] = answer.label;
      const added = edit.classes?.now.filter(each => !each.sources.length).map(each => each.name) ?? work.added;
      const used = Object.values(work.answers).filter(name => name && name !== setup.none && !setup.classes.includes(name));
      work.added = [...new Set([...added, ...used])];
    });
    return state();
  }

  function deliver() {
    // Each file from this browser names the same author, so that a later one corrects the earlier.
    withWork(() => { work.author ??= typedName() || `browser ${randomName()}`; });
    Object.assign(document.getElementById("author"), { value: work.author, readOnly: true });
    // As in every table of a run, an apostrophe keeps a spreadsheet from running a cell.
    const asText = cell => /^[=+\-@\t\r]/.test(cell) ? `'${cell}` : cell;
    const quoted = cell => /[",;\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
    const rows = images.map(image => {
      const label = work.answers[image.id] ?? "";
      return [image.cell, asText(label), image.purpose, image.question, work.added.includes(label) ? "yes" : "", asText(work.author)];
    });
    const text = [setup.columns, ...rows].map(row => row.map(quoted).join(",") + "\r\n").join("");
    const mark = /[^\0-\x7f]/.test(text) ? "\ufeff" : "";
    element("a", { href: URL.createObjectURL(new Blob([mark + text], { type: "text/csv" })), download: setup.file }).click();
    return state();
  }

  function answers() {
    withWork();
    return images.filter(image => work.answers[image.id]).map(image => ({ ...image, label: work.answers[image.id] }));
  }

  function picture(id) {
    const [number, place] = id.split("-");
    return `data:image/jpeg;base64,${place ? setup.examples[number][place] : images[number].jpeg}`;
  }

  return { author: typedName, state, change, deliver, answers, picture };
}

// What one tab keeps across a reload. Without it, only Undo and the skipped images are forgotten.
function remember(name, value) {
  try { sessionStorage.setItem(`${setup.key} ${name}`, JSON.stringify(value)); } catch { /* As above. */ }
}

function recalled(name, otherwise) {
  try { return JSON.parse(sessionStorage.getItem(`${setup.key} ${name}`)) ?? otherwise; } catch { return otherwise; }
}
