// Signing in, choosing the view, and keeping it fresh.
import { el } from "../dom";
import { Api, Refusal } from "./api";
import { causeOf } from "./attempts";
import { JobView } from "./job";
import { JobList } from "./job_list";
import { button, link, type Shell, type View } from "./parts";
import { holdNote, Region, watchPointer } from "./region";

// For this tab alone, and only until it is closed.
const TOKEN_KEY = "redpoll-admin-token";
const REFRESH_MS = 1000;
const NEWS_MS = 6000;
const WRONG_TOKEN = "The server does not take that token.";

const content = el("div");
const trouble = new Region();
const news = new Region();
const readOnly = el("span.badge", "read-only");
const signOut = button("Sign out", () => leave(""));
let current: View | undefined;
let wake = () => {};
let newsTimer = 0;

const shell: Shell = {
  toasts: el("div.toasts", holdNote, news.element, trouble.element),
  refreshNow: () => wake(),
  announce(message) {
    news.show(el("p.toast", message));
    clearTimeout(newsTimer);
    newsTimer = setTimeout(() => news.show(), NEWS_MS);
  },
};

function leave(why: string): void {
  sessionStorage.removeItem(TOKEN_KEY);
  route(why);
}

function signInForm(why: string): HTMLElement {
  const field = Object.assign(el("input"), { type: "password", required: true, autocomplete: "current-password" }) as HTMLInputElement;
  const form = el(
    "form.card.sign-in",
    el("h1", "Sign in"),
    el("label", "Admin token", field),
    el("p.note", "It is in admin.token in the server's state folder, unless REDPOLL_ADMIN_TOKEN gave it. The read-only token works here too."),
    why && Object.assign(el("p.notice", why), { role: "alert" }),
    el("button.primary", "Sign in"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    const token = field.value.trim();
    // No server has any other, and a browser would not send it.
    if (!/^[ -~]+$/.test(token)) return leave(`${WRONG_TOKEN} A token is one line of plain ASCII.`);
    sessionStorage.setItem(TOKEN_KEY, token);
    route();
  };
  queueMicrotask(() => field.focus());
  return form;
}

// One refresh at a time, so that an older answer never replaces a newer.
async function keepFresh(view: View, api: Api): Promise<void> {
  const refresh = async () => {
    await api.checkAccess();
    if (view !== current) return;
    readOnly.hidden = api.isAdmin === true;
    await view.refresh();
  };
  while (view === current) {
    const woken = new Promise<void>((resolve) => (wake = resolve));
    let failure: unknown;
    if (!document.hidden) await refresh().catch((error: unknown) => (failure = error));
    if (view !== current) return;
    if (failure instanceof Refusal && failure.status === 401) return leave(WRONG_TOKEN);
    trouble.show(failure !== undefined && el("p.toast.notice", `${causeOf(failure)} This page keeps trying, and shows what it last heard.`));
    await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, REFRESH_MS))]);
  }
}

function route(why = ""): void {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const api = token ? new Api(token) : undefined;
  const job = /^#job\/(\w+)$/.exec(location.hash)?.[1];
  current?.leave?.();
  current = api && (job ? new JobView(api, job, shell) : new JobList(api));
  document.title = "Redpoll";
  signOut.hidden = !current;
  readOnly.hidden = holdNote.hidden = true;
  trouble.show();
  content.replaceChildren(current?.element ?? signInForm(why));
  if (!api || !current) return;
  content.focus({ preventScroll: true });
  void keepFresh(current, api);
}

export function showDashboard(): void {
  content.tabIndex = -1;
  trouble.element.role = "status";
  news.element.ariaLive = "polite";
  document.body.append(el("main.dashboard", el("nav", el("p.brand", link("Redpoll", "#")), readOnly, signOut), content, shell.toasts));
  watchPointer();
  addEventListener("hashchange", () => route());
  document.addEventListener("visibilitychange", () => wake());
  route();
}
