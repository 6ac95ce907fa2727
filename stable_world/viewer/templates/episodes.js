// The list of episodes. It sorts all of them, and puts only one stretch at a time into the page.
{
  const STRETCH = 100;
  const [list, earlier, later, stretch, listed] =
    ["list", "earlier", "later", "stretch", "listed"].map((id) => document.getElementById(id));
  const { rows, playing } = JSON.parse(listed.textContent);
  const headings = [...list.querySelectorAll("th")];
  const body = list.querySelector("tbody");
  let order = rows;
  let first = 0;

  const showFrom = (wanted) => {
    first = wanted;
    body.replaceChildren();
    for (const texts of order.slice(first, first + STRETCH)) {
      const row = body.insertRow();
      for (const text of texts) {
        Object.assign(row.insertCell(), { textContent: text, className: text === "failure" ? "bad" : "" });
      }
      const episode = Number(texts[0]);
      if (!playing.includes(episode)) continue;
      const button = Object.assign(document.createElement("button"), {
        textContent: episode,
        ariaLabel: `Play episode ${episode}`,
        onclick: () => dispatchEvent(new CustomEvent("episode", { detail: episode })),
      });
      row.cells[0].replaceChildren(button);
    }
    const last = first + body.rows.length;
    stretch.textContent = `${first + 1} to ${last} of ${rows.length.toLocaleString("en")}`;
    earlier.disabled = first === 0;
    later.disabled = last === rows.length;
    earlier.parentElement.hidden = rows.length <= STRETCH;
    list.scrollTop = 0;
  };

  headings.forEach((heading, column) => {
    heading.firstChild.onclick = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      for (const each of headings) each.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const compare = (a, b) =>
        (a === "-") - (b === "-") || sign * (Number(a) - Number(b) || (a > b) - (a < b));
      order = rows.toSorted((a, b) => compare(a[column], b[column]));
      showFrom(0);
    };
  });
  earlier.onclick = () => showFrom(first - STRETCH);
  later.onclick = () => showFrom(first + STRETCH);
  showFrom(0);
}
