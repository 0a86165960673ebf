// How a device joins a job.
import { el, section, type Child } from "../dom";
import type { Status } from "./api";
import { sentence } from "./parts";

const forShell = (word: string) => (/^[\w./:][\w./:-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const jobWord = ({ name, id }: Status) => (name.startsWith("-") ? id : forShell(name));

// A line breaks between options, and not after the dashes of one.
function command(status: Status): Child[] {
  const words = [
    "redpoll device",
    `--server ${forShell(new URL(".", location.href).href.replace(/\/$/, ""))}`,
    // The page is a secure context unless it came by plain HTTP from beyond loopback.
    !isSecureContext && "--allow-plain-http",
    `--job ${jobWord(status)}`,
    status.access !== "open" && "--token-file TOKEN_FILE",
    "--data DATA",
    status.evaluation.devices > 0 && "--held-out HELD_OUT",
    "--state device-state",
  ];
  return words.filter(Boolean).flatMap((word) => [" ", el("span", word)]).slice(1);
}

function whereTheTokenIs(status: Status): Child[] {
  if (!status.enrolment_token) return ["A file with a JWT from this job's identity provider."];
  const { file } = status.enrolment_token;
  const made = ["The token is in ", el("code", file), ...sentence(" in the server's state folder, unless `redpoll job submit` printed it.")];
  return [
    `A file with the job's enrolment token${status.jwt_keys ? ", or with a JWT" : ""}. `,
    ...(file ? made : sentence("The token is in the file that the job's `devices.token_file` names.")),
    " If it is lost or was replaced, ",
    el("code", `redpoll job token ${jobWord(status)}`),
    " prints a new one.",
  ];
}

export function joining(status: Status): HTMLElement {
  const term = (word: string, ...meaning: Child[]) => el("div", el("dt", el("code", word)), el("dd", ...meaning));
  const words = el(
    "dl.words",
    status.access !== "open" && term("TOKEN_FILE", ...whereTheTokenIs(status)),
    term("DATA", "The device's own examples, to train on."),
    status.evaluation.devices > 0 && term("HELD_OUT", "Other examples of its own. This job is scored on devices, and one without them only trains."),
    term("device-state", "The folder that keeps its identity, so give each device its own."),
  );
  return section("Join a device", "", el("div.card", el("pre", ...command(status)), words));
}
