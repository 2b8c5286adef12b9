// The list of failed images, and the viewer that opens one. `image_list.py` makes the data.
// Names come from users' files, so they only ever go into the page as text.
const PAGE_SIZE = 24;
const byId = (id) => document.getElementById(id);
const { listing, pictures } = JSON.parse(byId("image-data").textContent);
const count = (number) => number.toLocaleString("en");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function mistakesOf({ columns, target }) {
  return columns.image.map((image, row) => {
    const attack = listing.attacks[columns.attack[row]];
    const picture = pictures.images[image];
    const change = picture?.changes[`${target} ${attack}`];
    const isClean = attack === listing.cleanName;
    return {
      name: listing.images[image],
      truth: listing.classes[columns.truth[row]],
      answer: listing.classes[columns.answer[row]],
      percent: columns.percent[row],
      cause: isClean ? "wrong when clean" : attack,
      ssim: isClean ? null : columns.ssimPerMille[row] / 1000,
      picture: picture && (change || isClean) ? { clean: picture.clean, ...change } : null,
    };
  });
}

const titleOf = ({ truth, answer }) => `${truth.join(" and ")} → ${answer.join(" and ")}`;

// Drawing

async function pixelsOf(file) {
  const image = element("img", { src: pictures.files[file] });
  await image.decode();
  const { naturalWidth: width, naturalHeight: height } = image;
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.drawImage(image, 0, 0);
  return context.getImageData(0, 0, width, height);
}

// The same sum as `Illustration.panels`.
async function panelsOf(picture) {
  const clean = await pixelsOf(picture.clean);
  if (!picture.gain) return { clean };
  const difference = await pixelsOf(picture.difference);
  const [sum, change, { noChange }] = [clean.data.slice(), difference.data, pictures];
  // Every fourth value is alpha, which is already at its highest and stays there.
  for (let i = 0; i < sum.length; i++) sum[i] += (change[i] - noChange) / picture.gain;
  return { clean, difference, attacked: new ImageData(sum, clean.width) };
}

function paint(canvas, pixels) {
  Object.assign(canvas, { width: pixels.width, height: pixels.height });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
}

// The list

let matching = [];
let unlisted = 0;
let page = 0;

const selects = listing.views[0].filters.map(([heading], position) => {
  const values = new Set(listing.views.map((view) => view.filters[position][1]));
  const options = [...values].map((value) => new Option(value, value));
  const select = element("select", { name: heading }, ...options);
  byId("class").parentElement.before(element("label", { hidden: values.size < 2 }, heading, select));
  return select;
});

function chooseView() {
  const isChosen = ({ filters }) => filters.every(([, value], i) => value === selects[i].value);
  const view = listing.views.find(isChosen); // Not every model meets every attack.
  const mistakes = view ? mistakesOf(view) : [];
  unlisted = view ? view.total - mistakes.length : 0;

  const chosen = byId("class").value;
  const counts = new Map(chosen ? [[chosen, 0]] : []);
  for (const name of mistakes.flatMap(({ truth }) => truth)) {
    counts.set(name, (counts.get(name) ?? 0) + 1);
  }
  const names = [...counts.keys()].sort(new Intl.Collator("en", { numeric: true }).compare);
  const options = names.map((name) => new Option(`${name} (${count(counts.get(name))})`, name));
  byId("class").replaceChildren(new Option("All", ""), ...options);
  byId("class").value = chosen;

  const wanted = byId("name").value.toLowerCase();
  matching = mistakes.filter(
    ({ truth, name }) => (!chosen || truth.includes(chosen)) && name.toLowerCase().includes(wanted),
  );
  showPage(0);
}

function showPage(number) {
  const pages = Math.ceil(matching.length / PAGE_SIZE);
  page = Math.max(0, Math.min(number, pages - 1));
  const first = page * PAGE_SIZE;
  const shown = matching.slice(first, first + PAGE_SIZE);
  const range = `Images ${count(first + 1)} to ${count(first + shown.length)}`;
  byId("count").textContent =
    (pages ? `${range} of ${count(matching.length)}. Choose one to open it.` : "No image matches.") +
    (unlisted ? ` This list leaves out ${count(unlisted)} more.` : "");
  byId("cards").replaceChildren(...shown.map((mistake, i) => cardOf(mistake, first + i)));
  byId("pages").hidden = pages < 2;
}

function cardOf(mistake, position) {
  const card = element("button", { className: "card", onclick: () => view(position) });
  if (mistake.picture) {
    const canvas = card.appendChild(element("canvas", {}));
    panelsOf(mistake.picture).then(({ clean, attacked }) => paint(canvas, attacked ?? clean));
  }
  const cause = mistake.picture ? mistake.cause : `${mistake.cause}. No picture`;
  const details = [cause, mistake.name].map((text) => element("span", { className: "faint" }, text));
  card.append(element("b", {}, titleOf(mistake)), ...details);
  return card;
}

for (const select of [...selects, byId("class")]) select.onchange = chooseView;
byId("name").oninput = chooseView;
byId("earlier").onclick = () => showPage(page - 1);
byId("later").onclick = () => showPage(page + 1);
chooseView();

// The viewer

const viewer = byId("viewer");
const canvas = byId("stage").firstElementChild;
const panelButtons = viewer.querySelectorAll("[data-panel]");
let viewed = 0;
let panels = {};
let panel = "attacked";

async function view(position) {
  const mistake = matching[position];
  if (!mistake) return;
  viewed = position;
  const loaded = mistake.picture ? await panelsOf(mistake.picture) : {};
  if (viewed !== position) return; // The reader has moved on.
  panels = loaded;
  const facts = [
    `${count(position + 1)} of ${count(matching.length)}: ${mistake.name}`,
    mistake.cause,
    mistake.percent !== null && `${mistake.percent}% sure of the wrong answer`,
    mistake.ssim !== null && `SSIM ${mistake.ssim.toFixed(3)}`,
    panels.difference && `difference times ${Number(mistake.picture.gain.toFixed(1))}`,
    !panels.clean && "no picture",
  ];
  byId("viewer-title").textContent = titleOf(mistake);
  byId("viewer-facts").textContent = facts.filter(Boolean).join(" · ");
  byId("stage").hidden = byId("viewer-tools").hidden = !panels.clean;
  showPanel("attacked");
  if (!viewer.open) viewer.showModal();
}

function showPanel(name) {
  if (!panels.clean) return;
  panel = name in panels ? name : "clean";
  for (const button of panelButtons) {
    button.ariaPressed = button.dataset.panel === panel;
    button.disabled = !(button.dataset.panel in panels);
  }
  paint(canvas, panels[panel]);
  const zoom = byId("zoom").value;
  canvas.ariaLabel = `The ${panel} picture`;
  canvas.className = zoom ? "" : "fitted";
  canvas.style.width = zoom && `${zoom * canvas.width}px`;
}

const flip = () => showPanel(panel === "clean" ? "attacked" : "clean");
const letters = { f: flip, d: () => showPanel(panel === "difference" ? "attacked" : "difference") };
const arrows = { ArrowLeft: () => view(viewed - 1), ArrowRight: () => view(viewed + 1) };

for (const button of panelButtons) button.onclick = () => showPanel(button.dataset.panel);
canvas.onclick = flip;
byId("zoom").onchange = () => showPanel(panel);
byId("previous").onclick = arrows.ArrowLeft;
byId("next").onclick = arrows.ArrowRight;
document.onkeydown = (event) => {
  const takesArrows = event.target.matches("#zoom, #stage"); // They choose a zoom, and scroll.
  const action = letters[event.key.toLowerCase()] ?? (!takesArrows && arrows[event.key]);
  if (viewer.open && action && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    action();
  }
};
