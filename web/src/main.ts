/*! With uPlot, copyright Leon Sorokin, under the MIT licence: github.com/leeoniya/uPlot */
import "uplot/dist/uPlot.min.css";
import "./styles.css";
import "./dashboard/styles.css";
import "./report/styles.css";
import "./statistics/styles.css";
import { showDashboard } from "./dashboard/app";
import { showReport } from "./report/page";
import type { PageData } from "./report/runs";

const runs = document.getElementById("runs")?.textContent;
if (runs) showReport(JSON.parse(runs) as PageData);
else showDashboard();
