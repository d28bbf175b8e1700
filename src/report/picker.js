// Chooses a VM, and shows on the picture of hosts where it can go. `data` is from picker.rs.
const MOST_LISTED = 50;
const STATES = {
  cannotStart: ["no", "cannot start"],
  cannotMove: ["no", "cannot move"],
  unknown: ["unknown", "unknown"],
  ok: ["yes", "can start and move"],
};
const tiles = all(".tile");
const [vmSearch, vmCount, vmList, vmMore, vmPanel, whyHere] =
  ["vm-search", "vm-count", "vm-list", "vm-more", "vm", "why-here"].map(byId);
const rank = (vm) => Object.keys(STATES).indexOf(vm.outcome);
const worstFirst = data.vms.toSorted((a, b) => rank(a) - rank(b) || a.takers - b.takers);
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
// The VM that the picture is marked for.
let chosen;

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function button(action, ...children) {
  const node = element("button", "", ...children);
  node.addEventListener("click", action);
  return node;
}

// Text with its `code` marked. Names never become markup.
const prose = (text) => text.split("`").map((part, at) => (at % 2 ? element("code", "", part) : part));

// As many names as fill a line or two.
function someHosts(places) {
  let length = 0;
  const names = places.map((place) => data.hosts[place]).filter((name, at) => (length += name.length + 2) <= 70 || at === 0);
  return names.join(", ") + (places.length > names.length ? ` and ${places.length - names.length} more` : "");
}

// The hosts that take a VM, and the others by their reason.
function placesFor(vm) {
  const open = new Set(data.hosts.keys());
  open.delete(vm.host);
  const refusals = vm.refused.flatMap((list) => data.lists[list]).map((place) => {
    const { answer, why, runs } = data.refusals[place];
    const hosts = runs.flatMap(([first, last]) => Array.from({ length: last - first + 1 }, (_, at) => first + at));
    return { answer, why: data.texts[why], hosts: hosts.filter((host) => open.delete(host)) };
  });
  // No host is shown as a target that the judge did not count as one.
  return { takers: open.size === vm.takers ? [...open] : [], refusals: refusals.filter((it) => it.hosts.length) };
}

function show(vm) {
  chosen = vm;
  whyHere.replaceChildren();
  const { takers, refusals } = placesFor(vm);
  const [state, words] = STATES[vm.outcome];
  const [cpu, cause, ...warnings] = vm.notes.map((place) => data.texts[place]);
  const runs = vm.host !== undefined;
  const line = (answer, hosts, text) => element("li", answer, element("b", "", hosts), " ", ...prose(text));
  const goes = `It can ${runs ? "move to" : "start on"} ${count(vm.takers, "host")}`;
  vmPanel.replaceChildren(
    element("h3", "", vm.name, " ", element("span", `tag ${state}`, words)),
    element("p", "dim", `${runs ? `It runs on ${data.hosts[vm.host]}` : "It is not seen running on these hosts"}. ${cpu}`),
    element("p", "", ...prose(cause && `What matters most: ${cause}`)),
    element("ul", "places",
      ...(vm.takers ? [line("yes", `${goes}, given room:`, someHosts(takers))] : []),
      ...refusals.map((it) => line(it.answer, `${it.answer === "no" ? "Not" : "Unknown for"} ${someHosts(it.hosts)}:`, it.why))),
    ...(warnings.length ? [element("details", "", element("summary", "", count(warnings.length, "risk")),
      element("ul", "", ...warnings.map((text) => element("li", "", ...prose(text)))))] : []),
  );
  const marks = new Map([[vm.host, "its host"], ...takers.map((place) => [place, "can take it"])]);
  tiles.forEach((tile, place) => (tile.dataset.mark = marks.get(place) ?? "why not?"));
}

// Says whether the chosen VM can go to one host, and keeps it chosen.
function explain(place) {
  const { takers, refusals } = placesFor(chosen);
  const [host, verb] = [data.hosts[place], chosen.host === undefined ? "start on" : "move to"];
  const refusal = refusals.find((it) => it.hosts.includes(place));
  const [answer, claim, why] =
    place === chosen.host ? ["", `runs on ${host}.`, ""]
    : takers.includes(place) ? ["yes", `can ${verb} ${host}, given room.`, ""]
    : refusal?.answer === "no" ? ["no", `cannot ${verb} ${host}.`, refusal.why]
    : ["unknown", `is not known to be able to ${verb} ${host}.`, refusal?.why ?? data.texts[chosen.notes[1]]];
  whyHere.replaceChildren(element("div", answer,
    element("p", "", element("b", "", `${chosen.name} ${claim}`), " ", ...prose(why)),
    button(() => listHost(place), "List this host's VMs"), " ", button(() => whyHere.replaceChildren(), "Close")));
}

function list(vms, most = MOST_LISTED) {
  chosen = undefined;
  for (const node of [vmPanel, whyHere]) node.replaceChildren();
  for (const tile of tiles) delete tile.dataset.mark;
  vmCount.textContent = vms.length ? `${count(vms.length, "VM")}. Choose one to see where it can go.` : "No VM was found.";
  vmList.replaceChildren(...vms.slice(0, most).map((vm) => {
    const [state, words] = STATES[vm.outcome];
    const choose = ({ currentTarget }) => {
      for (const other of vmList.children) other.ariaPressed = other === currentTarget;
      show(vm);
    };
    return button(choose, vm.name, " ", element("span", `tag ${state}`, state === "yes" ? count(vm.takers, "host") : words));
  }));
  oneTabStop([...vmList.children]);
  vmList.scrollTop = 0;
  vmMore.hidden = vms.length <= most;
  vmMore.textContent = `List the other ${vms.length - most}`;
  vmMore.onclick = () => {
    list(vms, Infinity);
    vmList.children[most].focus();
  };
}

function listHost(place) {
  vmSearch.value = data.hosts[place];
  list(worstFirst.filter((vm) => vm.host === place));
  (vmList.firstElementChild ?? vmSearch).focus();
}

// The VMs that match, the best first: by the whole name, by a name within `namespace/name` or
// `100 (name)`, by the host's name, and then by any part of those.
function find(text) {
  const query = text.trim().toLowerCase();
  const matches = [[], [], [], []];
  for (const vm of worstFirst) {
    const [name, host] = [vm.name, data.hosts[vm.host] ?? ""].map((it) => it.toLowerCase());
    const isOwnName = name.endsWith(`/${query}`) || name.endsWith(` (${query})`) || name.startsWith(`${query} (`);
    const tests = [name === query, isOwnName, query !== "" && host === query, name.includes(query) || host.includes(query)];
    matches[tests.indexOf(true)]?.push(vm);
  }
  return matches.flat();
}

// The search is at the top of the window, and its results may be far from there.
function revealList() {
  const { top } = vmCount.getBoundingClientRect();
  if (top < vmSearch.getBoundingClientRect().bottom || top > innerHeight / 3) byId("hosts").scrollIntoView();
}

vmSearch.addEventListener("input", () => {
  list(find(vmSearch.value));
  revealList();
});

vmSearch.addEventListener("keydown", ({ key }) => {
  if (key !== "Enter") return;
  vmList.firstElementChild?.click();
  revealList();
});

tiles.forEach((tile, place) => tile.addEventListener("click", () => (chosen ? explain : listHost)(place)));
for (const group of all(".tiles")) oneTabStop([...group.children]);
list(worstFirst);
