import { isSignedIn, signIn } from "./api.js";
import { h, show } from "./dom.js";
import { field, readFields } from "./fields.js";
import { button, notice } from "./parts.js";

export const brand = () => h("div", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), "RedMQ");

export function login(onSignedIn, reason) {
  const problem = h("div", { role: "alert", hidden: !reason }, reason && notice("red", reason));
  let tries = 0;
  async function onsubmit(event) {
    event.preventDefault();
    const { name, password } = readFields(event.target);
    const mine = ++tries;
    problem.hidden = true;
    try {
      await signIn(name, password);
      onSignedIn();
    } catch (error) {
      // A refusal takes a second, in which the password may have been corrected.
      if (mine !== tries || isSignedIn()) return;
      show(problem, notice("red", error.message));
      problem.hidden = false;
    }
  }
  return h(
    "div",
    { class: "login" },
    h(
      "form",
      { class: "card stack", method: "post", onsubmit },
      brand(),
      h("h1", null, "Sign in"),
      field("User", "name", { required: true, autocomplete: "username" }),
      field("Password", "password", { type: "password", autocomplete: "current-password" }),
      problem,
      button("Sign in", null, { type: "submit", style: "primary" }),
    ),
  );
}
