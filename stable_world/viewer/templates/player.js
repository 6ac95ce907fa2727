// The slider holds the step. The video, the cursors and the numbers follow it.
const [picker, play, slider, position, film, series, source] =
  ["episode", "play", "step", "position", "film", "series", "data"].map((id) => document.getElementById(id));
const { fps, episodes } = JSON.parse(source.textContent);
const colour = (number) => `hsl(${(220 + 137 * number) % 360} 65% 50%)`;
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

function plot({ name, lines }, last) {
  const known = lines.flat().filter((value) => value !== null);
  const low = known.reduce((a, b) => Math.min(a, b), known[0] ?? 0);
  const high = known.reduce((a, b) => Math.max(a, b), low);
  const title = add(series, "p");
  add(title, "strong", name);
  add(title, "span", `${low} to ${high}`).className = "muted";
  const width = Math.max(last, 1);
  const svg = draw(series, "svg", { viewBox: `0 -8 ${width} 116`, preserveAspectRatio: "none" });
  lines.forEach((line, number) => {
    const points = line.map((value, step) => {
      if (value === null) return "";
      const point = `${step} ${high > low ? (100 * (high - value)) / (high - low) : 50}`;
      return (line[step - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
    });
    draw(svg, "path", { d: points.join(""), stroke: colour(number) });
    const readout = add(title, "span");
    readout.style.color = colour(number);
    followers.push((step) => (readout.textContent = line[step] ?? "none"));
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
  if (film.src) film.currentTime = (step + 0.5) / fps;
  for (const follow of followers) follow(step);
}

function pick() {
  const episode = episodes[picker.selectedIndex];
  slider.max = episode.rows - 1;
  film.style.display = episode.video ? "" : "none";
  if (episode.video) film.src = episode.video;
  series.replaceChildren();
  followers = [];
  for (const each of episode.plots) plot(each, episode.rows - 1);
  for (const { name, values } of episode.texts) {
    const line = add(series, "p");
    add(line, "strong", name);
    const text = add(line, "span");
    followers.push((step) => (text.textContent = values[step]));
  }
  show(0);
}

play.onclick = () => {
  const advance = () => film.seeking || show((Number(slider.value) + 1) % (Number(slider.max) + 1));
  timer = timer ? clearInterval(timer) : setInterval(advance, 1000 / fps);
  play.textContent = timer ? "Pause" : "Play";
};
slider.oninput = () => show(slider.value);
picker.onchange = pick;
for (const { label } of episodes) add(picker, "option", label);
pick();
