// Shows one step of an episode. Text only ever enters the page as text nodes.
"use strict";

const WHY_ILLEGAL = {
  empty: "The reply named no action.",
  cut_off: "The reply was cut off at the output limit.",
  malformed: "It does not have the form of an action. Case and punctuation count.",
  illegal: "It has the form of an action, but is not allowed in this state.",
};
const ENDINGS = { length: "cut off", refusal: "refused" };
// A measure that is 0 or 1: its words for each, and the tone for 1.
const YES_OR_NO = new Map([
  ["optimal", ["not optimal", "optimal", "better"]],
  ["blunder", [null, "blunder", "warn"]],
  ["agrees_with_ideal", ["unlike the ideal learner", "as the ideal learner", "better"]],
  ["start_in_demonstration", [null, "a demonstration shows this start", ""]],
  ["copied_commonest", [null, "the commonest demonstrated action", ""]],
  // The same at every step.
  ["demonstrated_commonest", [null, null, ""]],
  ["copied_nearest", [null, "as in the nearest demonstration", ""]],
]);
const NOTE_TITLES = new Map([["outline", "The coach's outline"], ["description", "Description of the frame"], ["retrieved", "What was retrieved and shown, the nearest last"]]);
const STEPS_IN_TRAIL = 12;
const WIDE_BOARD = 60;
const FEN = /^((?:[pnbrqk1-8]{1,8}\/){7}[pnbrqk1-8]{1,8}) [wb] /i;
const PIECES = { k: "♚", q: "♛", r: "♜", b: "♝", n: "♞", p: "♟\ufe0e" };

function element(name, className, ...children) {
  const made = document.createElement(name);
  if (className) made.className = className;
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

// Spells out what would be invisible or would reorder the text around it.
function visible(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 1) ?? "";
  const hidden = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ufeff]/g;
  return text.replace(hidden, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

const rounded = (value) => String(+(Math.abs(value) < 0.1 ? value.toPrecision(2) : value.toFixed(2))).replace("-", "−");
const tag = (text, tone = "") => element("span", `tag ${tone}`, text);
const heading = (...parts) => element("h2", "", ...parts);
const code = (text) => element("code", "", visible(text));
const nameOf = (episode, action) =>
  Object.hasOwn(episode.actionNames, action) ? episode.actionNames[action] : action;
const isOver = (episode, trial) => episode.finished || trial !== episode.trials.at(-1);

function observationView(episode, { trial, step, move }) {
  const seen = trial.observations[step];
  const title = heading(move || !isOver(episode, trial) ? "Observation" : "Final state");
  if (typeof seen === "string") return [title, ...textView(seen, trial.observations[step - 1]), ...trail(trial, step)];
  if (!episode.pictures[seen]) return [title, element("p", "quiet", "This picture's file is missing or damaged.")];
  const image = Object.assign(new Image(), { alt: `The picture at step ${step + 1}` });
  image.onload = () => image.classList.toggle("enlarged", image.naturalWidth < image.clientWidth);
  image.src = episode.pictures[seen]();
  return [title, image];
}

// A short line of text means little without the steps that led to it.
function trail(trial, step) {
  const first = Math.max(step - STEPS_IN_TRAIL, 0);
  const earlier = trial.observations.slice(first, step);
  if (!step || earlier.some((text) => !/^.{0,120}\s*$/.test(text) || FEN.test(text))) return [];
  const lines = earlier.map((text, offset) => {
    const { action, reward } = trial.moves[first + offset];
    return `${text.trim()} → ${action}${reward ? `, reward ${rounded(reward)}` : ""}`;
  });
  return [heading("The steps before, latest first"), element("pre", "quiet", visible(lines.reverse().join("\n")))];
}

// A board is three or more lines in a row of about one length. Zero if the text has none.
function boardWidth(lines) {
  const widths = lines.slice(2).map((_, index) => {
    const lengths = lines.slice(index, index + 3).map((line) => line.length);
    return Math.max(...lengths) - Math.min(...lengths) <= 1 ? Math.max(...lengths) : 0;
  });
  return widths.reduce((a, b) => Math.max(a, b), 0);
}

function textView(text, before) {
  const lines = text.replace(/\n+$/, "").split("\n");
  const content = element("div", "");
  const view = element("pre", "", content);
  const width = boardWidth(lines);
  if (width) {
    view.className = `board${width > WIDE_BOARD ? " wide" : ""}${lines.length < 20 ? " small" : ""}`;
    view.style.setProperty("--columns", width);
    view.style.setProperty("--rows", lines.length);
  }
  const changed = typeof before === "string" && before.length === text.length && lines.length > 2;
  if (changed && text.length < 5000) {
    content.append(...text.split("").map((c, i) => (c === before[i] ? visible(c) : element("mark", "", visible(c)))));
    content.normalize();
  } else {
    content.append(visible(text));
  }
  const position = FEN.exec(text);
  return position ? [view, heading("As a board, which the model did not see"), chessboard(position[1])] : [view];
}

function chessboard(position) {
  const squares = [...position.replaceAll("/", "").replace(/\d/g, (n) => " ".repeat(n))];
  return element("div", "chessboard", ...squares.map((piece, index) => {
    const classes = [(index + (index >> 3)) % 2 ? "dark" : "", piece < "a" ? "white" : ""];
    return element("span", classes.join(" "), PIECES[piece.toLowerCase()]);
  }));
}

function detailsView(run, episode, place) {
  const { trial, move } = place;
  const views = move ? moveView(run, episode, place) : endView(episode, trial);
  const calls = move?.calls ?? (isOver(episode, trial) ? [] : episode.lastCalls);
  const earlier = episode.moves.slice(0, move ? move.number : (trial.moves.at(-1)?.number ?? Infinity) + 1);
  const when = (each) => element("span", "quiet", ` from ${placeOf(episode, each)}`);
  views.push(...notesView(move?.notes ?? {}), ...inOrder(calls).flatMap((call) => callView(call)));
  // A note holds until it is replaced, and so does the reply of a role that was not asked again.
  const notes = latest(earlier, (each) => Object.entries(each.notes), Object.keys(move?.notes ?? {}));
  views.push(...notes.flatMap(([note, from]) => notesView(Object.fromEntries([note]), when(from))));
  const noted = [...notes.map(([[, value]]) => value), ...Object.values(move?.notes ?? {})];
  const replies = move ? latest(earlier, (each) => each.calls, calls.map(([role]) => role)) : [];
  views.push(...replies.filter(([[, reply]]) => !noted.includes(reply.trim())).flatMap(([call, from]) => callView(call, when(from))));
  if (episode.hiddenRule !== null) {
    views.push(heading("Hidden rule, which the model is not told"), element("p", "", `${run.hiddenRule}:`), element("pre", "rule", visible(episode.hiddenRule)));
  }
  const names = Object.entries(episode.actionNames);
  if (names.length) {
    const pairs = names.map(([action, name]) => `“${name}” means ${action}`);
    views.push(heading("Permuted action names"), element("p", "", visible(pairs.join(", "))));
  }
  if (episode.demonstrations.length) {
    const shown = element("p", "quiet", visible(episode.demonstrations.join(", ")));
    views.push(folded(`Demonstrations ${run.method === "in_context" ? "in the prompt" : "that it could learn from"}: ${episode.demonstrations.length}`, shown));
  }
  if (move && run.calls) {
    const command = `lmact show ${episode.folder} --episode ${episode.number} --step ${move.number}`;
    views.push(folded("The exact prompt", element("p", "", "In the sweep's output_dir, run ", code(command))));
  }
  return views;
}

// Of the entries that these moves hold, the last under each name but the `replaced`, with its move.
function latest(moves, entriesOf, replaced) {
  const found = new Map(moves.flatMap((move) => entriesOf(move).map((entry) => [entry[0], [entry, move]])));
  return [...found.values()].filter(([[name]]) => !replaced.includes(name));
}

function placeOf(episode, move) {
  const trial = episode.trials.find((each) => each.moves.includes(move));
  return `${episode.trials.length > 1 ? `trial ${trial.number + 1}, ` : ""}step ${trial.moves.indexOf(move) + 1}`;
}

const folded = (title, content) => element("details", "", element("summary", "", title), content);

function endView(episode, trial) {
  const what = episode.trials.length > 1 ? `Trial ${trial.number + 1}` : "The episode";
  const ending = isOver(episode, trial) ? `${what} is over` : "The episode has not finished, and counts in no score";
  return [heading(ending), element("p", "", `Score: ${rounded(trial.score)}`)];
}

function moveView(run, episode, { trial, step, move }) {
  const name = nameOf(episode, move.action);
  const title = run.replay ? "The demonstration's action" : move.illegal ? "Played at random instead" : "Action";
  const outcome = element("p", "outcome", element("span", "action", visible(move.action)));
  if (name !== move.action) outcome.append(tag(visible(`called “${name}”`)));
  if (run.replay) outcome.append(move.reward ? tag("matched", "better") : tag("not matched", "warn"));
  outcome.append(...Object.entries(move.measures).flatMap(measureView));
  const views = [heading(title), outcome];
  if (!run.replay) {
    const total = trial.moves.slice(0, step + 1).reduce((sum, each) => sum + each.reward, 0);
    views.push(element("p", "quiet", `Reward ${rounded(move.reward)}, score so far ${rounded(total)}`));
  }
  const said = move.proposed && code(`“${move.proposed.slice(0, 300)}${move.proposed.length > 300 ? "…" : ""}”`);
  if (move.illegal) {
    const why = element("p", "why", said, said && element("br"), WHY_ILLEGAL[move.illegal]);
    const legal = move.legal === null
      ? element("p", "quiet", "This run did not record them. `lmact show` lists them.")
      : element("pre", "legal", visible(move.legal));
    views.unshift(heading("Illegal reply"), why, heading("Legal actions"), legal);
  } else if (move.proposed !== name) {
    views.push(element("p", "", "The reply was read as ", said || "empty"));
  }
  return views;
}

function measureView([key, value]) {
  if (!YES_OR_NO.has(key)) return [tag(`${visible(key).replaceAll("_", " ")} ${rounded(value)}`)];
  const [no, yes, tone] = YES_OR_NO.get(key);
  return value && yes ? [tag(yes, tone)] : no ? [tag(no)] : [];
}

function notesView(notes, when) {
  const entries = Object.entries(notes).sort(([a], [b]) => (b === "proposals") - (a === "proposals"));
  return entries.flatMap(([key, value]) => {
    const tabular = key === "proposals" && Array.isArray(value) && value.every((each) => each?.action !== undefined);
    if (tabular) return [heading("Proposals", when), proposalsView(value)];
    return [heading(NOTE_TITLES.get(key) ?? visible(key), when), element("pre", "note-text", visible(asText(value)))];
  });
}

// Texts inside lists and objects keep their line breaks, which JSON would spell out.
function asText(value) {
  if (typeof value === "string") return value;
  if (typeof value !== "object" || !Object.keys(value ?? {}).length) return JSON.stringify(value);
  const labelled = ([key, text]) => `${key}:${text.includes("\n") ? "\n" : " "}${text}`;
  const parts = Object.entries(value).map(([key, each]) => [key, asText(each)]);
  if (!Array.isArray(value)) return parts.map(labelled).join("\n");
  return parts.map(([, text]) => text).join(parts.some(([, text]) => text.includes("\n")) ? "\n\n" : "\n");
}

function proposalsView(proposals) {
  const titles = ["Player", "Temp.", "Action", "Verdict", "Comment"].map((title) => element("th", "", title));
  const rows = proposals.map((each) => {
    const marks = [each.legal === false && tag("illegal", "worse"), each.chosen && tag("chosen", "better")];
    const plain = (value) => [visible(value ?? "–")];
    const cells = [
      plain(each.player),
      plain(typeof each.temperature === "number" ? rounded(each.temperature) : each.temperature),
      [code(each.action), " ", ...marks],
      plain(each.verdict),
      [visible(each.comment ?? "")],
    ];
    return element("tr", each.chosen ? "chosen" : "", ...cells.map((cell) => element("td", "", ...cell)));
  });
  return element("table", "proposals", element("thead", "", element("tr", "", ...titles)), element("tbody", "", ...rows));
}

// As they arrived, except that numbered roles, which are asked all at once, go by their numbers.
function inOrder(calls) {
  const stem = ([role]) => role.replace(/\d+$/, "");
  const arrival = (call) => calls.findIndex((other) => stem(other) === stem(call));
  return [...calls].sort((a, b) => arrival(a) - arrival(b) || a[0].localeCompare(b[0], "en", { numeric: true }));
}

function callView([role, reply, finish, input, output, seconds], when) {
  const usage = input ? ` ${input.toLocaleString("en")} tokens in, ${output} out, ${rounded(seconds)} s ` : " ";
  return [
    heading(`Raw reply: ${visible(role)} `, when ?? element("span", "quiet", usage), ENDINGS[finish] && tag(ENDINGS[finish], "worse")),
    reply ? element("pre", "reply", visible(reply)) : element("pre", "reply quiet", "(empty)"),
  ];
}
