// The dashboard's charts, drawn by the Chart.js that comes with the admin theme.

const { period, spans, timeZone } = JSON.parse(document.getElementById("series").textContent);
const [PURPLE, LIGHT_PURPLE, RED, ORANGE, GREY] = ["#9333ea", "#c084fc", "#dc2626", "#f59e0b", "#94a3b8"];

// Each chart's lines or bars: a label, a colour, and a function that reads a time span's value.
const SERIES = {
  messages: [
    ["Answered", PURPLE, (span) => span.messages - span.unanswered_messages],
    ["Unanswered", GREY, (span) => span.unanswered_messages],
  ],
  refusals: [["Refused by a quota or an overload", RED, (span) => span.refused_messages]],
  latency: [
    ["Median", PURPLE, (span) => span.median_ms && span.median_ms / 1000],
    ["95% within", ORANGE, (span) => span.p95_ms && span.p95_ms / 1000],
  ],
  failures: [
    ["Attempts", RED, (span) => span.failed_attempts],
    ["Tries to deliver", ORANGE, (span) => span.failed_deliveries],
  ],
  warnings: [["Attempts", ORANGE, (span) => span.attempts_with_warnings]],
  tokens: [
    ["In", PURPLE, (span) => span.input_tokens],
    ["Out", LIGHT_PURPLE, (span) => span.output_tokens],
  ],
  cost: [["Dollars, where the price is known", PURPLE, (span) => Number(span.known_cost)]],
};
const TICK_FORMATS = {
  latency: { callback: (seconds) => `${+seconds.toPrecision(3)} s` },
  cost: { callback: (dollars) => `$${dollars.toLocaleString("en-US", { maximumSignificantDigits: 3 })}` },
};
const time = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const TIME_FORMATS = { day: time, week: { weekday: "short", ...time }, month: { day: "numeric", month: "short" } };
const formatTime = new Intl.DateTimeFormat("en-GB", { ...TIME_FORMATS[period], timeZone }).format;

for (const canvas of document.querySelectorAll("canvas[data-series]")) {
  const isLine = canvas.dataset.series === "latency";
  const datasets = SERIES[canvas.dataset.series].map(([label, colour, valueOf]) => ({
    label,
    data: spans.map(valueOf),
    backgroundColor: colour,
    borderColor: colour,
    borderWidth: isLine ? 2 : 0,
    pointRadius: 2,
  }));
  const tickFormat = TICK_FORMATS[canvas.dataset.series] ?? { precision: 0 };
  const color = "#8b92a0"; // This grey is legible on both the light and the dark theme.
  new Chart(canvas, {
    type: isLine ? "line" : "bar",
    data: { labels: spans.map((span) => formatTime(new Date(span.start))), datasets },
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "index", intersect: false },
      plugins: { legend: { position: "bottom", labels: { boxWidth: 10, boxHeight: 10, color } } },
      scales: {
        x: { stacked: true, grid: { display: false }, ticks: { color, maxRotation: 0, maxTicksLimit: 6, autoSkipPadding: 16 } },
        y: {
          stacked: !isLine,
          beginAtZero: true,
          border: { display: false },
          grid: { color: `${color}26` },
          ticks: { color, maxTicksLimit: 5, ...tickFormat },
        },
      },
    },
  });
}
