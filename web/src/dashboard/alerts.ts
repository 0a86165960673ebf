// What has gone wrong on the server, and needs an operator.
import { el, keyed } from "../dom";
import { count } from "../format";
import type { Status } from "./api";
import { faultOf, sentence, withStop } from "./parts";

function alert(key: string, title: string, message: string): HTMLElement {
  return keyed(key, Object.assign(el("div.alert", el("strong", title), el("p", ...sentence(withStop(message)))), { role: "alert" }));
}

export function alerts(status: Status): HTMLElement[] {
  const { evaluation_failure: unscored, jwt_keys: keys, damage, reason } = status;
  const fault = faultOf(status);
  const meanwhile = keys?.count ? "The last keys that were read are still in use." : "No JWT is accepted until they can be.";
  return [
    fault && alert("fault", fault, status.explanation),
    unscored && alert("scoring", `Version ${count(unscored.version)} could not be scored`, unscored.message),
    keys?.trouble && alert("keys", "The identity provider's keys cannot be read", `${withStop(keys.trouble)} ${meanwhile}`),
    damage && reason !== "damaged" && alert("damage", "Part of this job's stored state is damaged", damage),
  ].filter((one) => one instanceof HTMLElement);
}
