// Asking before an order is given. No refresh draws a dialog again, so what is typed in it stays.
import { el, type Child } from "../dom";
import type { Api, Order } from "./api";
import { Attempts, newKey } from "./attempts";
import { button } from "./parts";

export interface Question {
  title: string;
  /** What the order will do, a paragraph each. */
  effects: (string | false)[];
  fields?: Child[];
  /** On the button that gives the order. It may depend on the fields. */
  verb: string;
  isDestructive?: boolean;
  /** The order, and what to say once it is done; or why the fields make no order. */
  answer(): { order: Order; news: string } | string;
}

export class Dialog {
  readonly element = el("dialog") as HTMLDialogElement;
  readonly attempts: Attempts;

  constructor(api: Api) {
    this.attempts = new Attempts(api, false);
    this.element.setAttribute("aria-labelledby", "question");
    this.element.setAttribute("aria-describedby", "effects");
    this.element.addEventListener("close", () => this.element.open || this.attempts.clear());
  }

  /** `onAnswer` gets the news if the order was carried out, and else nothing. */
  ask(question: Question, onAnswer: (news?: string) => void): void {
    const back = button("Back", () => this.element.close());
    const confirm = el(question.isDestructive ? "button.primary.danger" : "button.primary", question.verb);
    const form = el(
      "form",
      Object.assign(el("h2", question.title), { id: "question" }),
      el("div.body", Object.assign(el("div", ...question.effects.map((effect) => effect && el("p", effect))), { id: "effects" }), ...(question.fields ?? [])),
      this.attempts.element,
      el("div.buttons", back, confirm),
    );
    // One for each order, so that giving it again after a lost answer cannot carry it out twice.
    const keys = new Map<string, string>();
    form.oninput = () => this.attempts.isBusy || this.attempts.clear();
    form.addEventListener("input", () => (confirm.textContent = question.verb));
    form.onsubmit = async (event) => {
      event.preventDefault();
      if (this.attempts.isBusy) return;
      const answer = question.answer();
      if (typeof answer === "string") return this.attempts.fail(answer);
      const text = JSON.stringify(answer.order);
      if (!keys.has(text)) keys.set(text, newKey());
      confirm.ariaDisabled = "true";
      const isDone = await this.attempts.send(answer.order, keys.get(text));
      confirm.ariaDisabled = null;
      if (isDone) this.element.close();
      onAnswer(isDone ? answer.news : undefined);
    };
    this.attempts.clear();
    this.element.replaceChildren(form);
    this.element.showModal();
    // Never on the button that destroys, where a second Enter would press it.
    (form.querySelector<HTMLElement>("input:checked, input:not([type=radio])") ?? back).focus();
  }
}
