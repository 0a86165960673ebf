/*! With uPlot, copyright Leon Sorokin, under the MIT licence: github.com/leeoniya/uPlot */
import "uplot/dist/uPlot.min.css";
import "./styles.css";
import { showReport, type Run } from "./report";

const runs = document.getElementById("runs")?.textContent;
if (runs) showReport(JSON.parse(runs) as Run[]);
