// Signing in, choosing the view, and keeping it fresh.
import { el } from "../dom";
import { Api, Refusal } from "./api";
import { JobView } from "./job";
import { JobList } from "./job_list";
import { button, link, Region, type View } from "./parts";

// For this tab alone, and only until it is closed.
const TOKEN_KEY = "redpoll-admin-token";
const REFRESH_MS = 1000;

const content = el("div");
const trouble = new Region();
const signOut = button("Sign out", () => leave(""));
let current: View | undefined;

function leave(why: string): void {
  sessionStorage.removeItem(TOKEN_KEY);
  route(why);
}

function signInForm(why: string): HTMLElement {
  const field = Object.assign(el("input"), { type: "password", required: true, autocomplete: "current-password", pattern: "\\s*[!-~]+\\s*" }) as HTMLInputElement;
  const form = el(
    "form.card.sign-in",
    el("h1", "Sign in"),
    el("label", "Admin token", field),
    el("p.note", "It is in admin.token in the server's state folder, unless REDPOLL_ADMIN_TOKEN gave it."),
    why && Object.assign(el("p.notice", why), { role: "alert" }),
    el("button.primary", "Sign in"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem(TOKEN_KEY, field.value.trim());
    route();
  };
  queueMicrotask(() => field.focus());
  return form;
}

async function keepFresh(view: View): Promise<void> {
  while (view === current) {
    let failure: unknown;
    if (!document.hidden) await view.refresh().catch((error: unknown) => (failure = error));
    if (view !== current) return;
    if (failure instanceof Refusal && failure.status === 401) return leave("The server does not take that token.");
    const why = failure instanceof Refusal ? `The server says: ${failure.message}.` : "The server is not answering.";
    trouble.show(failure !== undefined && el("p.notice", `${why} This page keeps trying, and shows what it last heard.`));
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

function route(why = ""): void {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const job = /^#job\/(\w+)$/.exec(location.hash)?.[1];
  current = token ? (job ? new JobView(new Api(token), job) : new JobList(new Api(token))) : undefined;
  document.title = "Redpoll";
  signOut.hidden = !current;
  trouble.show();
  content.replaceChildren(current?.element ?? signInForm(why));
  if (!current) return;
  content.focus({ preventScroll: true });
  void keepFresh(current);
}

export function showDashboard(): void {
  content.tabIndex = -1;
  trouble.element.role = "status";
  document.body.append(el("main.dashboard", el("nav", el("p.brand", link("Redpoll", "#")), signOut), trouble.element, content));
  addEventListener("hashchange", () => route());
  route();
}
