// The episode player: what is loaded and shown. The address holds the run, episode and step.
"use strict";

const MILLISECONDS_PER_STEP = 350;
const mistakes = (entry) => entry.illegal + entry.blunders;
const unfinishedLast = (order) => (a, b) => b.finished - a.finished || order(a, b);
const ORDERS = {
  number: (a, b) => a.number - b.number,
  worst: unfinishedLast((a, b) => a.score - b.score || mistakes(b) - mistakes(a)),
  best: unfinishedLast((a, b) => b.score - a.score || mistakes(a) - mistakes(b)),
  illegal: (a, b) => b.illegal - a.illegal,
  blunders: (a, b) => b.blunders - a.blunders,
};
const byId = (id) => document.getElementById(id);
const state = { runs: [], run: null, index: [], episode: null, step: 0, timer: null, request: 0 };

// A page opened from disk may not fetch files, but it may load scripts, and each calls this.
const arrived = new Map();
function lmactLoaded(name, data) {
  arrived.set(name, data);
}

function load(name) {
  return new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: `${name}.js` });
    script.onload = script.onerror = () => {
      script.remove();
      if (arrived.has(name)) resolve(arrived.get(name));
      else reject(new Error(`${name}.js is missing. Copy the whole report folder, or build it again.`));
      arrived.clear();
    };
    document.head.append(script);
  });
}

function tell(message) {
  byId("message").textContent = message;
  byId("message").hidden = !message;
}

function fail(error) {
  state.episode = null;
  byId("stage").hidden = true;
  tell(error.message);
}

// Of several requests under way, the last one made wins.
async function openEpisode(run, number, step = 0) {
  const request = ++state.request;
  pause();
  try {
    const index = run === state.run ? state.index : await load(`episodes/${run.key}/index`);
    if (request !== state.request) return;
    if (run !== state.run) showRun(run, index);
    const entry = index.find((each) => each.number === number) ?? ordered()[0];
    if (!entry) throw new Error("This run's folder holds no readable episodes.");
    const data = await load(`episodes/${run.key}/${entry.number}`);
    if (request !== state.request) return;
    const moves = data.moves.map(([proposed, action, illegal, reward, notes]) => ({ proposed, action, illegal, reward, notes }));
    state.episode = { ...entry, ...data, moves };
    showEpisode();
    showStep(step);
  } catch (error) {
    if (request === state.request) fail(error);
  }
}

function showRun(run, index) {
  Object.assign(state, { run, index, episode: null });
  const options = state.runs.filter((each) => each.task === run.task);
  byId("task").value = run.task;
  byId("run").replaceChildren(...options.map((each) => new Option(visible(each.name) + (each.complete ? "" : " (incomplete)"), each.key)));
  byId("run").value = run.key;
  byId("blunder-word").textContent = run.replay ? "not matched" : "blunder";
  listEpisodes();
}

const ordered = () => [...state.index].sort(ORDERS[byId("order").value]);

function listEpisodes() {
  byId("episodes").replaceChildren(...ordered().map((entry) => {
    const cells = [entry.number, entry.finished ? rounded(entry.score) : "unfinished", entry.illegal, entry.blunders ?? "–"];
    const row = element("button", "episode", ...cells.map((cell) => element("span", "", cell)));
    row.dataset.number = entry.number;
    row.onclick = () => openEpisode(state.run, entry.number);
    return row;
  }));
  markEpisode();
}

function markCurrent(parent, current) {
  parent.querySelector("[aria-current]")?.removeAttribute("aria-current");
  current?.setAttribute("aria-current", "true");
}

function markEpisode() {
  const list = byId("episodes");
  const row = list.querySelector(`[data-number="${state.episode?.number}"]`);
  markCurrent(list, row);
  if (row) list.scrollTop = Math.min(row.offsetTop, Math.max(list.scrollTop, row.offsetTop + row.offsetHeight - list.clientHeight));
}

function kindOf(step) {
  const move = state.episode.moves[step];
  if (!move) return "end";
  if (move.illegal) return "illegal";
  if (state.run.replay ? !move.reward : state.episode.measures[step]?.blunder) return "blunder";
  return move.reward > 0 ? "reward" : "";
}

function showEpisode() {
  tell(state.run.complete ? "" : "This run is incomplete.");
  byId("stage").hidden = false;
  byId("timeline").replaceChildren(...state.episode.observations.map((_, step) => {
    const mark = element("button", kindOf(step));
    return Object.assign(mark, { title: `Step ${step + 1}`, tabIndex: -1, onclick: () => goTo(step) });
  }));
  byId("mistake").disabled = nextMistake() === undefined;
  markEpisode();
}

function showStep(wanted) {
  const { run, episode } = state;
  const last = episode.observations.length - 1;
  const step = (state.step = Math.max(0, Math.min(wanted, last)));
  const place = step < episode.steps ? `step ${step + 1} of ${episode.steps}` : episode.finished ? "the end" : "where it stopped";
  byId("position").replaceChildren(`Episode ${episode.number}, ${place} `, episode.finished ? tag(`score ${rounded(episode.score)}`) : tag("unfinished", "warn"));
  byId("observation").replaceChildren(...observationView(episode, step));
  byId("details").replaceChildren(...detailsView(run, episode, step));
  byId("back").disabled = step === 0;
  byId("forward").disabled = step === last;
  markCurrent(byId("timeline"), byId("timeline").children[step]);
  if (step === last) pause();
  history.replaceState(null, "", `#run=${run.key}&episode=${episode.number}&step=${step + 1}`);
}

function goTo(step) {
  pause();
  if (state.episode) showStep(step);
}

function pause() {
  clearInterval(state.timer);
  state.timer = null;
  byId("play").textContent = "Play";
}

function playOrPause() {
  if (state.timer || !state.episode) return pause();
  if (byId("forward").disabled) showStep(0);
  state.timer = setInterval(() => showStep(state.step + 1), MILLISECONDS_PER_STEP);
  byId("play").textContent = "Pause";
}

function nextMistake() {
  const steps = [...(state.episode?.moves.keys() ?? [])].filter((step) => ["illegal", "blunder"].includes(kindOf(step)));
  return steps.find((step) => step > state.step) ?? steps[0];
}

function neighbour(offset) {
  const entries = ordered();
  const entry = entries[entries.findIndex((each) => each.number === state.episode?.number) + offset];
  if (entry) openEpisode(state.run, entry.number);
}

function reorder(order) {
  byId("order").value = order;
  listEpisodes();
  if (state.run) openEpisode(state.run);
}

function followAddress() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  const run = state.runs.find((each) => each.key === wanted.get("run"));
  if (wanted.has("run") && !run) {
    byId("task").selectedIndex = -1;
    return fail(new Error("The link is to a run that is not in this report. Pick a task."));
  }
  openEpisode(run ?? state.runs.find((each) => each.calls) ?? state.runs[0], parseInt(wanted.get("episode")), parseInt(wanted.get("step")) - 1 || 0);
}

const KEYS = {
  ArrowLeft: (byId("back").onclick = () => goTo(state.step - 1)),
  ArrowRight: (byId("forward").onclick = () => goTo(state.step + 1)),
  Home: () => goTo(0),
  End: () => goTo(Infinity),
  j: () => neighbour(1),
  k: () => neighbour(-1),
  n: (byId("mistake").onclick = () => goTo(nextMistake() ?? state.step)),
  w: (byId("worst").onclick = () => reorder("worst")),
  p: (byId("play").onclick = playOrPause),
};

function onKey(event) {
  const act = KEYS[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  act();
}

load("static/runs").then((runs) => {
  if (!runs.length) throw new Error("No run has finished an episode yet.");
  state.runs = runs;
  byId("task").append(...[...new Set(runs.map((run) => run.task))].map((task) => new Option(visible(task), task)));
  byId("task").onchange = (event) => openEpisode(runs.find((run) => run.task === event.target.value));
  // The same episode, since runs are paired.
  byId("run").onchange = (event) => openEpisode(runs.find((run) => run.key === event.target.value), state.episode?.number);
  byId("order").onchange = (event) => reorder(event.target.value);
  addEventListener("keydown", onKey);
  addEventListener("hashchange", followAddress);
  followAddress();
}).catch(fail);
