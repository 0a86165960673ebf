// A device in a page. ./run serves the library as ./redpoll/; with a bundler, import from "redpoll".
/* global document, location, setTimeout, AbortController, URLSearchParams */
import { Device } from "./redpoll/index.js";

const COLOURS = ["47 109 181", "217 115 26"];
const CELLS = 40;
const PAUSE_MS = 300; // between tasks, so that one can watch it learn

const canvas = document.querySelector("canvas");
const status = document.querySelector("[role=status]");
const join = document.querySelector("#join");
const dots = []; // x and y from -1 to 1, and a colour
let guesses = []; // for each cell, the chance of orange
let leaving;

const pointsOf = (positions) => ({ shape: [positions.length, 2], data: Float32Array.from(positions.flatMap(([x, y]) => [x, y])) });
const cells = Array.from({ length: CELLS ** 2 }, (_, i) => [i % CELLS, Math.floor(i / CELLS)].map((at) => (2 * at + 1) / CELLS - 1));

const device = new Device({
  server: new URLSearchParams(location.search).get("server") ?? "http://127.0.0.1:4321",
  job: "dots",
  keepsModel: true,
  data: async () => {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    return { inputs: [pointsOf(dots)], labels: [{ shape: [dots.length], data: Int32Array.from(dots, (dot) => dot[2]) }] };
  },
  onEvent: (event) => event.type === "task_ended" && guess(event.accepted),
});

async function guess(updates) {
  const model = await device.model();
  const { probabilities } = await model.predict(pointsOf([...cells, ...dots]));
  model.close();
  const chances = probabilities.map(([, orange]) => orange);
  guesses = chances.splice(0, cells.length);
  const right = chances.filter((chance, i) => Math.round(chance) === dots[i][2]).length;
  status.textContent = `The shared model gets ${right} of your ${chances.length} dots right. Updates sent: ${updates}.`;
  draw();
}

function draw() {
  const pen = canvas.getContext("2d");
  const half = canvas.width / 2;
  pen.setTransform(half, 0, 0, half, half, half);
  pen.clearRect(-1, -1, 2, 2);
  guesses.forEach((chance, i) => {
    pen.fillStyle = `rgb(${COLOURS[Math.round(chance)]} / ${0.7 * Math.abs(chance - 0.5)})`;
    pen.fillRect(cells[i][0] - 1 / CELLS, cells[i][1] - 1 / CELLS, 2 / CELLS, 2 / CELLS);
  });
  for (const [x, y, colour] of dots) {
    pen.fillStyle = `rgb(${COLOURS[colour]})`;
    pen.beginPath();
    pen.arc(x, y, 0.025, 0, 2 * Math.PI);
    pen.fill();
  }
}

canvas.onclick = ({ offsetX, offsetY }) => {
  const colour = Number(document.querySelector("[name=colour]:checked").value);
  dots.push([(2 * offsetX) / canvas.clientWidth - 1, (2 * offsetY) / canvas.clientHeight - 1, colour]);
  draw();
};

document.querySelector("#scatter").onclick = () => {
  for (let i = 0; i < 40; i++) {
    const [x, y] = [1.9 * Math.random() - 0.95, 1.9 * Math.random() - 0.95];
    dots.push([x, y, y > Math.abs(x) - 0.4 ? 1 : 0]);
  }
  draw();
};

join.onclick = async () => {
  if (leaving) return leaving.abort(new Error("You have left the job."));
  if (dots.length === 0) return;
  leaving = new AbortController();
  join.textContent = "Leave";
  status.textContent = "Joining…";
  status.textContent = await device.run(leaving.signal).then(
    () => "The job is over.",
    (error) => error.message,
  );
  join.textContent = "Join the job";
  leaving = undefined;
};
