// The episode player: what is loaded and shown. The address holds the run, episode, trial and step.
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
// `kept` is the episode, trial and step that were last shown, at which another run opens.
// `places` are the episode's steps and its trials' ends, in order. `at` is the one that is shown.
const state = { runs: [], run: null, index: null, episode: null, places: [], at: 0, timer: null, request: 0, kept: {} };

function tell(...messages) {
  byId("message").replaceChildren(...messages.filter(Boolean).map((text) => element("p", "", visible(text))));
  byId("message").hidden = !messages.some(Boolean);
}

function fail(error) {
  pause();
  Object.assign(state, { episode: null, places: [] });
  byId("stage").hidden = true;
  markEpisode();
  tell(error.message);
}

// `wanted` may name an episode, a trial and a step, as the address does. Of several requests under
// way, the last one made wins.
async function openEpisode(run, wanted = {}, { byLink = false, nearest = false } = {}) {
  const request = ++state.request;
  pause();
  try {
    if (run !== state.run || !state.index) {
      showRun(run, null);
      tell("Loading…");
      const loaded = await load(`episodes/${run.key}/index`);
      if (request !== state.request) return;
      showRun(run, loaded);
    }
    const { index } = state;
    const found = index.episodes.find((each) => `${each.number}` === `${wanted.episode}`);
    const lacking = wanted.episode !== undefined && !found && `This run has no episode ${wanted.episode}.`;
    if (lacking && byLink) throw new Error(`${lacking} Pick one from the list.`);
    const entry = found ?? ordered()[0];
    if (!entry) throw new Error("This run's folder holds no readable episodes.");
    const data = await loadEpisode(`episodes/${run.key}/${entry.number}`);
    if (request !== state.request) return;
    // Back returns to the last episode, and does not retrace its steps.
    const address = `#run=${run.key}&episode=${entry.number}&`;
    if (!byLink && !location.hash.startsWith(address)) history.pushState(null, "", address);
    showEpisode({ ...entry, ...data, folder: index.folder });
    const { trial = 1, step = 1 } = wanted;
    const own = state.places.filter((each) => each.trial.number + 1 === Math.min(+trial, nearest ? data.trials.length : Infinity));
    const at = state.places.indexOf(own[Math.min(step - 1, nearest ? own.length - 1 : Infinity)]);
    const astray = at < 0 && `This episode has no step ${step}${wanted.trial ? ` in trial ${trial}` : ""}, so its first is shown.`;
    tell(lacking, astray, !run.complete && "This run is incomplete.", ...run.doubts);
    showPlace(at);
    // A shorter episode on the way does not lose the place.
    if (nearest) state.kept = wanted;
  } catch (error) {
    if (request === state.request) fail(error);
  }
}

function showRun(run, index) {
  Object.assign(state, { run, index, episode: null, places: [] });
  byId("stage").hidden = true;
  const options = state.runs.filter((each) => each.task === run.task);
  byId("task").value = run.task;
  byId("run").replaceChildren(...options.map((each) => new Option(visible(each.name) + (each.complete ? "" : " (incomplete)"), each.key)));
  byId("run").value = run.key;
  byId("blunder-word").textContent = run.replay ? "not matched" : "blunder";
  listEpisodes();
}

const ordered = () => [...(state.index?.episodes ?? [])].sort(ORDERS[byId("order").value]);

function listEpisodes() {
  byId("episodes").replaceChildren(...ordered().map((entry) => {
    const cells = [entry.number, entry.finished ? rounded(entry.score) : "unfinished", entry.illegal, entry.blunders ?? "–"];
    const row = element("button", "episode", ...cells.map((cell) => element("span", "", cell)));
    row.dataset.number = entry.number;
    row.onclick = () => openEpisode(state.run, { episode: entry.number });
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

function kindOf({ move }) {
  if (!move) return "end";
  if (move.illegal) return "illegal";
  if (state.run.replay ? !move.reward : move.measures.blunder) return "blunder";
  return move.reward > 0 ? "reward" : "";
}

function showEpisode(episode) {
  const several = episode.trials.length > 1;
  const places = episode.trials.flatMap((trial) => trial.observations.map((_, step) => ({ trial, step, move: trial.moves[step] })));
  Object.assign(state, { episode, places });
  byId("stage").hidden = false;
  const strips = episode.trials.map(() => element("div", "strip"));
  places.forEach((place, at) => {
    const title = `${several ? `Trial ${place.trial.number + 1}, ` : ""}${place.move ? `step ${place.step + 1}` : "the end"}`;
    strips[place.trial.number].append(Object.assign(element("button", kindOf(place)), { title, tabIndex: -1, onclick: () => goTo(at) }));
  });
  byId("timeline").className = several ? "trials" : "";
  byId("timeline").replaceChildren(...episode.trials.map((trial) => {
    const name = `Trial ${trial.number + 1}: ${isOver(episode, trial) ? rounded(trial.score) : "unfinished"}`;
    return element("div", "trial", several && element("span", "", name), strips[trial.number]);
  }));
  byId("trial-keys").hidden = byId("next-trial").hidden = !several;
  byId("mistake").disabled = next("illegal", "blunder") === undefined;
  byId("illegal").disabled = next("illegal") === undefined;
  markEpisode();
}

function showPlace(wanted) {
  const { run, episode, places } = state;
  const at = (state.at = Math.max(0, Math.min(wanted, places.length - 1)));
  const { trial, step, move } = places[at];
  const several = episode.trials.length > 1;
  const where = move ? `step ${step + 1} of ${trial.moves.length}` : isOver(episode, trial) ? "the end" : "where it stopped";
  const outcome = episode.finished ? tag(`${several ? "final trial's " : ""}score ${rounded(episode.score)}`) : tag("unfinished", "warn");
  byId("position").replaceChildren(`Episode ${episode.number}, ${several ? `trial ${trial.number + 1}, ` : ""}${where} `, outcome);
  byId("observation").replaceChildren(...observationView(episode, places[at]));
  byId("details").replaceChildren(...detailsView(run, episode, places[at]));
  byId("back").disabled = at === 0;
  byId("forward").disabled = at === places.length - 1;
  byId("next-trial").disabled = trial === episode.trials.at(-1);
  markCurrent(byId("timeline"), byId("timeline").querySelectorAll("button")[at]);
  if (byId("forward").disabled) pause();
  state.kept = { episode: episode.number, trial: trial.number + 1, step: step + 1 };
  history.replaceState(null, "", `#run=${run.key}&episode=${episode.number}&${several ? `trial=${trial.number + 1}&` : ""}step=${step + 1}`);
}

function goTo(at) {
  pause();
  if (state.episode && at !== undefined) showPlace(at);
}

function pause() {
  clearInterval(state.timer);
  state.timer = null;
  byId("play").textContent = "Play";
}

function playOrPause() {
  if (state.timer || !state.episode) return pause();
  if (byId("forward").disabled) showPlace(0);
  state.timer = setInterval(() => showPlace(state.at + 1), MILLISECONDS_PER_STEP);
  byId("play").textContent = "Pause";
}

// After the last of these kinds comes the first again.
function next(...kinds) {
  const found = [...state.places.keys()].filter((at) => kinds.includes(kindOf(state.places[at])));
  return found.find((at) => at > state.at) ?? found[0];
}

function toTrial(offset) {
  const number = state.places[state.at]?.trial.number + offset;
  const at = state.places.findIndex((place) => place.trial.number === number);
  if (at >= 0) goTo(at);
}

function neighbour(offset) {
  const entries = ordered();
  const entry = entries[entries.findIndex((each) => each.number === state.episode?.number) + offset];
  if (entry) openEpisode(state.run, { episode: entry.number });
}

function reorder(order) {
  byId("order").value = order;
  listEpisodes();
  if (state.index) openEpisode(state.run);
}

function followAddress() {
  const wanted = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const run = state.runs.find((each) => each.key === wanted.run);
  if ("run" in wanted && !run) {
    state.request++;
    showRun({}, null);
    return fail(new Error("The link is to a run that is not in this report. Pick a task."));
  }
  state.kept = wanted;
  openEpisode(run ?? state.runs.find((each) => each.calls) ?? state.runs[0], wanted, { byLink: true });
}

const KEYS = {
  ArrowLeft: (byId("back").onclick = () => goTo(state.at - 1)),
  ArrowRight: (byId("forward").onclick = () => goTo(state.at + 1)),
  Home: () => goTo(0),
  End: () => goTo(Infinity),
  t: (byId("next-trial").onclick = (event) => toTrial(event.shiftKey ? -1 : 1)),
  j: () => neighbour(1),
  k: () => neighbour(-1),
  n: (byId("mistake").onclick = () => goTo(next("illegal", "blunder"))),
  i: (byId("illegal").onclick = () => goTo(next("illegal"))),
  w: (byId("worst").onclick = () => reorder("worst")),
  p: (byId("play").onclick = playOrPause),
};

function onKey(event) {
  const act = KEYS[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  // In a drop-down, all other keys pick its entries.
  const picks = event.target.closest("select") && !["ArrowLeft", "ArrowRight"].includes(event.key);
  if (!act || event.ctrlKey || event.metaKey || event.altKey || picks) return;
  event.preventDefault();
  act(event);
}

load("static/runs").then((runs) => {
  if (!runs.length) throw new Error("No run has finished an episode yet.");
  state.runs = runs;
  byId("task").append(...[...new Set(runs.map((run) => run.task))].map((task) => new Option(visible(task), task)));
  // The same place, since runs are paired.
  const switchTo = (run) => openEpisode(run, state.kept, { nearest: true });
  byId("task").onchange = (event) => switchTo(runs.find((run) => run.task === event.target.value));
  byId("run").onchange = (event) => switchTo(runs.find((run) => run.key === event.target.value));
  // After a pick with the mouse, the keys go back to the player.
  for (const select of document.querySelectorAll("select")) {
    let byKeys = false;
    select.onkeydown = () => (byKeys = true);
    select.onpointerdown = () => (byKeys = false);
    select.addEventListener("change", () => byKeys || select.blur());
  }
  byId("order").onchange = (event) => reorder(event.target.value);
  addEventListener("keydown", onKey);
  addEventListener("hashchange", followAddress);
  followAddress();
}).catch(fail);
