// The slider holds the step. The video, the cursors and the numbers follow it.
const [picker, play, slider, position, film, series, other, extra, source] =
  ["episode", "play", "step", "position", "film", "series", "other", "extra", "data"]
    .map((id) => document.getElementById(id));
const { fps, episodes } = JSON.parse(source.textContent);
const COLOURS = ["accent", "bad", "good", "purple", "warning", "cyan", "pink", "ink"];
let followers = [];
let timer = null;

function add(parent, tag, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

function draw(parent, tag, attributes) {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// Each line has a value for each step, or one for them all.
function showColumn(parent, { name, size, lines }, rows) {
  const section = add(parent, "section");
  const title = add(section, "p");
  add(title, "strong", name);
  title.append(" ");
  const note = add(title, "span");
  const known = lines.flat().filter((value) => value !== null);
  if (typeof known[0] === "string") {
    followers.push((step) => (note.textContent = (lines[0][step] ?? lines[0][0]) || "no value"));
    return;
  }
  note.className = "muted";
  if (!known.length) {
    note.textContent = "has no values in this episode";
    return;
  }
  const low = known.reduce((a, b) => Math.min(a, b));
  const high = known.reduce((a, b) => Math.max(a, b));
  note.textContent = high > low ? `ranges from ${low} to ${high}` : `is ${low} throughout`;
  if (size > lines.length) note.textContent += `, in the first ${lines.length} of its ${size} numbers`;
  if (high === low) return;

  const width = Math.max(rows - 1, 1);
  const svg = draw(section, "svg", {
    viewBox: `0 -8 ${width} 116`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${name} at each step`,
  });
  const legend = add(section, "ul");
  lines.forEach((stored, number) => {
    const line = stored.length < rows ? Array(rows).fill(stored[0]) : stored;
    const points = line.map((value, step) => {
      if (value === null) return "";
      const point = `${step} ${(100 * (high - value)) / (high - low)}`;
      return (line[step - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
    });
    const path = draw(svg, "path", { d: points.join("") });
    const entry = add(legend, "li");
    path.style.color = entry.style.color = `var(--${COLOURS[number % COLOURS.length]})`;
    entry.onpointerenter = () => path.classList.add("pointed");
    entry.onpointerleave = () => path.classList.remove("pointed");
    const label = size > 1 ? `[${number}]` : "Now:";
    followers.push((step) => (entry.textContent = `${label} ${line[step] ?? "no value"}`));
  });
  const cursor = draw(svg, "line", { y1: -8, y2: 108 });
  followers.push((step) => ["x1", "x2"].forEach((end) => cursor.setAttribute(end, step)));
  svg.onpointerdown = svg.onpointermove = (event) => {
    const box = svg.getBoundingClientRect();
    if (event.buttons) show(Math.round((width * (event.clientX - box.left)) / box.width));
  };
}

function show(wanted) {
  slider.value = wanted;
  const step = Number(slider.value);
  position.textContent = `Step ${step} of ${slider.max}`;
  if (film) film.currentTime = (step + 0.5) / fps;
  for (const follow of followers) follow(step);
}

function showColumns() {
  const { rows, columns, others } = episodes[picker.selectedIndex];
  series.replaceChildren();
  extra.replaceChildren();
  followers = [];
  for (const column of columns) showColumn(series, column, rows);
  if (other.value) showColumn(extra, others[other.value], rows);
  show(slider.value);
}

function pick(number) {
  picker.value = number;
  const episode = episodes[picker.selectedIndex];
  // For Back and Reload. The controls have autocomplete off, or only they would be restored.
  history.replaceState({ episode: episode.number }, "");
  slider.max = episode.rows - 1;
  slider.value = 0;
  if (film) film.src = episode.video;
  showColumns();
}

function setPlaying(playing) {
  const advance = () => film?.seeking || show((Number(slider.value) + 1) % (Number(slider.max) + 1));
  clearInterval(timer);
  timer = playing ? setInterval(advance, 1000 / fps) : null;
  play.textContent = playing ? "Pause" : "Play";
}

play.onclick = () => setPlaying(!timer);
slider.oninput = () => show(slider.value);
picker.onchange = () => pick(picker.value);
other.onchange = showColumns;
addEventListener("episode", ({ detail }) => {
  pick(detail);
  setPlaying(true);
  play.focus();
});
// The file may have been written anew, with other episodes, since the page was left.
pick((episodes.find(({ number }) => number === history.state?.episode) ?? episodes[0]).number);
