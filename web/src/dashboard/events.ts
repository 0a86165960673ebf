// What operators have done to a job.
import { el, keyed } from "../dom";
import { count } from "../format";
import type { Mark } from "../marks";
import type { JobEvent } from "./api";
import { button, moment, sentence } from "./parts";
import { isInUse, Region } from "./region";

const MAX_LISTED = 8;

export const markOf = ({ number, version, summary }: JobEvent): Mark => ({ x: version, label: String(number), description: `${number}. ${summary}` });

function entry({ number, time_ms, version, summary }: JobEvent): HTMLElement {
  const text = el("div", el("p", ...sentence(summary)), el("p.note", moment(time_ms), ` · at version ${count(version)}`));
  return keyed(number, el("li", el("span.mark-label", String(number)), text));
}

export class EventList {
  private readonly region = new Region("div.card.feed");
  readonly element = this.region.element;
  private showsAll = false;

  show(events: JobEvent[]): void {
    const inUse = [...this.element.querySelectorAll("li")].filter(isInUse).map(({ dataset }) => Number(dataset.key));
    const listed = events.filter(({ number }, index) => this.showsAll || index >= events.length - MAX_LISTED || inUse.includes(number));
    const toggle = () => ((this.showsAll = !this.showsAll), this.show(events));
    this.region.show(
      events.length === 0 ? el("p.note", "Nothing has been changed since the job began.") : el("ul.events", ...listed.reverse().map(entry)),
      events.length > MAX_LISTED && button(this.showsAll ? "Show fewer events" : `Show all ${count(events.length)} events`, toggle, { key: "all" }),
    );
  }
}
