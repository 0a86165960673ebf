// Drawing a page again without taking anything from its reader: the focus, a selection, the scroll, or a click.
import { el, type Child } from "../dom";

// A finger's click comes a moment after it lifts.
const CLICK_DELAY_MS = 100;

let pressed: Promise<void> | undefined;
let release = () => {};
let pointed: Element | null = null; // the control that the mouse has moved to, and not yet clicked
let isRefreshing = false; // and not drawing what the reader has asked for
let isHolding = false;

/** Says that something is not being refreshed, for as long as that is so. */
export const holdNote = Object.assign(el("p.toast", "Held still while you read or select it."), { hidden: true });

export function watchPointer(): void {
  const on = (type: string, listener: (event: PointerEvent) => void) => addEventListener(type, listener as EventListener, true);
  on("pointerdown", ({ button }) => {
    if (button === 0) pressed ??= new Promise((resolve) => (release = () => ((pressed = undefined), setTimeout(resolve, CLICK_DELAY_MS))));
  });
  on("pointermove", ({ pointerType, buttons, target }) => {
    if (buttons === 0) release();
    pointed = pointerType === "mouse" && target instanceof Element ? target.closest("a, button, summary") : null;
  });
  on("click", () => (pointed = null));
  for (const type of ["pointerup", "pointercancel", "contextmenu"]) on(type, () => release());
  addEventListener("blur", () => release());
}

const pointedControl = () => (pointed?.matches(":hover") ? pointed : undefined);

/** Draws once no button is held down, and leaves the control under the mouse where it is on the screen. */
export async function calmly(draw: () => void): Promise<void> {
  while (pressed) await pressed;
  const anchor = pointedControl();
  const top = anchor?.getBoundingClientRect().top ?? 0;
  [isRefreshing, isHolding] = [true, false];
  try {
    draw();
  } finally {
    isRefreshing = false;
  }
  holdNote.hidden = !isHolding;
  await Promise.resolve(); // charts take their size in a microtask
  const moved = anchor?.isConnected ? anchor.getBoundingClientRect().top - top : 0;
  if (Math.abs(moved) >= 1) scrollBy(0, moved);
}

function selectedRange(): Range | undefined {
  const selection = getSelection();
  return selection && !selection.isCollapsed ? selection.getRangeAt(0) : undefined;
}

const isSelected = (node: Node) => selectedRange()?.intersectsNode(node) ?? false;

/** Whether the focus or a selection is in it. */
export const isInUse = (node: Node) => node.contains(document.activeElement) || isSelected(node);

/** Gives `parent` these children in this order. One that is in use is never moved, as that would end the use. */
export function arrange(parent: Element, children: ChildNode[]): void {
  for (const old of [...parent.childNodes]) if (!children.includes(old)) old.remove();
  const fixed = children.find((child) => child.parentNode === parent && isInUse(child));
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next || child === fixed) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

const kindOf = (node: Node) => `${node.nodeName} ${(node as HTMLElement).dataset?.key ?? ""}`;

// Its rows must not move under the mouse. Nor must those of a feed, which grows at its top, while it is scrolled into.
function isListInUse(parent: HTMLElement): boolean {
  if (!parent.matches("tbody, ul")) return false;
  const { top, bottom } = parent.getBoundingClientRect();
  return parent.contains(pointedControl() ?? null) || (parent.closest(".feed") !== null && top < 0 && bottom > 0);
}

function changesSelection(parent: HTMLElement, before: ChildNode[], after: ChildNode[]): boolean {
  const range = selectedRange();
  if (!range?.intersectsNode(parent)) return false;
  let place = 0; // in `before`, at which a new node would go
  const addsToIt = after.some((node) => (before.includes(node) ? void (place = before.indexOf(node) + 1) : range.isPointInRange(parent, place)));
  return addsToIt || before.some((node) => !after.includes(node) && isSelected(node));
}

function patchChildren(parent: HTMLElement, fresh: ChildNode[]): void {
  const before = [...parent.childNodes];
  const unmatched = new Map<string, ChildNode[]>();
  for (const old of before) unmatched.set(kindOf(old), [...(unmatched.get(kindOf(old)) ?? []), old]);
  const after = fresh.map((node) => {
    const old = unmatched.get(kindOf(node))?.shift();
    if (old) patch(old, node);
    return old ?? node;
  });
  if (after.length === before.length && after.every((node, index) => node === before[index])) return;
  if (isRefreshing && (isListInUse(parent) || changesSelection(parent, before, after))) isHolding = true;
  else arrange(parent, after);
}

function patch(old: ChildNode, fresh: ChildNode): void {
  if (old instanceof HTMLElement && fresh instanceof HTMLElement) {
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) === value) continue;
      // The page's content security policy lets a script set styles, but not as an attribute.
      if (name === "style") old.style.cssText = value;
      else old.setAttribute(name, value);
    }
    old.onclick = fresh.onclick;
    patchChildren(old, [...fresh.childNodes]);
  } else if (old.nodeValue !== fresh.nodeValue) {
    if (isRefreshing && isSelected(old)) isHolding = true;
    else old.nodeValue = fresh.nodeValue;
  }
}

/** A part of a page that is changed in place. Siblings of one tag are matched by their `keyed` names, and else in order. */
export class Region {
  readonly element: HTMLElement;

  constructor(spec = "div") {
    this.element = el(spec);
  }

  show(...children: Child[]): void {
    const hadFocus = this.element.contains(document.activeElement);
    patchChildren(this.element, [...el("div", ...children).childNodes]);
    if (!hadFocus || this.element.contains(document.activeElement)) return;
    // The control has gone, so the keyboard goes on from where it was.
    this.element.tabIndex = -1;
    this.element.focus({ preventScroll: true });
  }
}
