// Waiting times that tick. They follow the server's clock, because the browser's may be wrong.

import { element, setText } from "../lib/dom.js";

let clockOffsetMs = 0;

export function setServerTime(iso) {
  const offset = Date.parse(iso) - Date.now();
  // Smaller differences are the network's delay, and would make the seconds jump.
  if (Math.abs(offset - clockOffsetMs) > 2000) clockOffsetMs = offset;
}

function describe(since) {
  const seconds = Math.max(0, Math.floor((Date.now() + clockOffsetMs - Date.parse(since)) / 1000));
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

export function waitingTime(since) {
  const properties = { className: "waited", dateTime: since, title: "Time spent waiting" };
  return element("time", properties, describe(since));
}

setInterval(() => {
  if (document.hidden) return;
  for (const time of document.querySelectorAll("time.waited")) setText(time, describe(time.dateTime));
}, 1000);
