// Loads the report's data, and undoes the packing of episodes.py and pictures.py.
"use strict";

const FIRST_CHARACTER = 0x4000;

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

async function inflate([length, characters]) {
  const bytes = new Uint8Array(length);
  for (let index = 0, filled = 0, bits = 0, held = 0; filled < length; index++) {
    bits = (bits << 15) | (characters.charCodeAt(index) - FIRST_CHARACTER);
    for (held += 15; held >= 8; held -= 8) bytes[filled++] = bits >> (held - 8);
  }
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}

async function loadEpisode(name) {
  const [text, tiles] = await Promise.all((await load(name)).map(inflate)).catch(() => {
    throw new Error(`${name}.js is damaged. Copy the report folder anew, or build it again.`);
  });
  const data = JSON.parse(new TextDecoder().decode(text));
  const moves = data.moves.map(([proposed, action, illegal, legal, reward, notes, calls], number) => (
    { proposed, action, illegal, legal, reward, notes, calls, number, measures: data.measures[number] ?? {} }
  ));
  let first = 0;
  const trials = data.trials.map(([steps, score, final], number) => {
    const own = moves.slice(first, first + steps);
    const over = number < data.trials.length - 1;
    const seen = [...data.observations.slice(first, first + steps), over ? final : data.observations[first + steps]];
    first += steps;
    // A replay has no state after its last step.
    return { number, score, moves: own, observations: seen.filter((each) => each !== undefined) };
  });
  return { ...data, moves, trials, pictures: unpackPictures(data.pictures, new Uint8Array(tiles)) };
}

// A PNG's row holds the number of its filter, and each byte's difference from that filter's guess.
function unfiltered(row, above) {
  const line = row.subarray(1);
  const paeth = (...known) => {
    const distance = (each) => Math.abs(known[0] + known[1] - known[2] - each);
    return known.reduce((best, each) => (distance(each) < distance(best) ? each : best));
  };
  const guess = [() => 0, (left) => left, (_, up) => up, (left, up) => (left + up) >> 1, paeth][row[0]];
  line.forEach((_, at) => (line[at] += guess(line[at - 1] ?? 0, above[at], above[at - 1] ?? 0)));
  return line;
}

// For each picture, a function that gives its address, or null where its file was missing.
function unpackPictures({ tile: [rows, bytes], formats, frames }, tiles) {
  let layout = [], newest = 0;
  return frames.map((frame) => {
    if (!Array.isArray(frame)) return frame && (() => `data:image/png;base64,${frame}`);
    const [format, gaps, numbers] = frame;
    const [width, height, bits, palette] = formats[format];
    const own = (layout = [...layout]);
    let place = 0;
    gaps.forEach((gap, index) => (own[(place += gap)] = (numbers[index] || ++newest) - 1));
    return () => {
      const length = 1 + Math.ceil((width * bits) / 8), columns = Math.ceil(length / bytes);
      const image = new ImageData(width, height);
      image.data.fill(255);
      let line = new Uint8Array(length - 1);
      for (let y = 0; y < height; y++) {
        const tileAt = (at) => own[Math.floor(y / rows) * columns + Math.floor(at / bytes)];
        line = unfiltered(Uint8Array.from({ length }, (_, at) => tiles[(tileAt(at) * rows + (y % rows)) * bytes + (at % bytes)]), line);
        for (let x = 0; x < width; x++) {
          const colour = (line[(x * bits) >> 3] >> (8 - bits - ((x * bits) & 7))) & (2 ** bits - 1);
          image.data.set(palette.slice(3 * colour, 3 * colour + 3), 4 * (y * width + x));
        }
      }
      const canvas = Object.assign(document.createElement("canvas"), { width, height });
      canvas.getContext("2d").putImageData(image, 0, 0);
      return canvas.toDataURL();
    };
  });
}
