// Load, Reload and Unload. The server has them only for a whole model, and so these say that.

import { div, fill, h, setText } from "../shared/dom.js";
import { guardedButton, messageOf, problem } from "../shared/parts.js";
import { modelPath, request } from "../shared/server.js";
import { isLoaded, named } from "./versions.js";

const WHOLE_MODEL = "The buttons act on the whole model. Its version policy chooses which versions load.";

/**
 * @param {string} name
 * @param {boolean} isOnVersionPage
 * @param {() => Promise<void>} refresh Reads the overview again, which then comes to `update`.
 */
export function createControl(name, isOnVersionPage, refresh) {
  const path = `/v2/repository/models/${encodeURIComponent(name)}`;
  const label = (/** @type {string} */ verb) => (isOnVersionPage ? `${verb} model` : verb);
  /** @type {ModelRow["versions"]} */
  let loaded = [];
  let [mayControl, isBusy, row] = [false, false, ""];

  // Asking for the metadata is what loads a model on demand.
  const load = guardedButton(() =>
    mayControl ? act("Loading", `${path}/load`) : act("Loading", modelPath(name), "GET"),
  );
  const unload = guardedButton(
    () =>
      confirm(`Unload the whole model ${name}, with ${named(loaded)}? Its requests will fail.`) &&
      act("Unloading", `${path}/unload`),
    "danger",
  );
  const [scope, outcome] = [h("p", { class: "quiet" }), div("")];
  const status = (/** @type {string} */ text) => h("p", { class: "quiet", role: "status" }, text);

  /** @param {boolean} value Unlike `disabled`, this leaves the focus where it is. */
  function setBusy(value) {
    isBusy = value;
    for (const button of [load, unload]) button.ariaDisabled = `${value}`;
  }

  /** @type {(doing: string, path: string, method?: string) => Promise<void>} */
  async function act(doing, path, method = "POST") {
    setBusy(true);
    fill(outcome, status(`${doing}…`));
    const error = await request(path, { method }).then(() => "", messageOf);
    // The next round reports a failure to read.
    await refresh().catch(() => {});
    const result = loaded.length ? `The server now has ${named(loaded)}.` : "No version is loaded now.";
    fill(outcome, error ? problem(`${doing} failed`, error) : status(result));
    setBusy(false);
  }

  return {
    buttons: div("actions", load, unload),
    notes: [scope, outcome],
    /** @type {(overview: Overview, model: ModelRow) => void} */
    update({ may_control, loads_on_demand }, model) {
      [mayControl, loaded] = [may_control, model.versions.filter(isLoaded)];
      // An outcome is old once the model has changed again, but for an old version that ends its unloading.
      const now = JSON.stringify([loaded, model.failures]);
      if (!isBusy && row !== now) fill(outcome);
      row = now;

      const hadFocus = document.activeElement === unload;
      load.hidden = !(may_control || (loads_on_demand && !loaded.length));
      unload.hidden = !(may_control && loaded.length);
      setText(load, label(loaded.length ? "Reload" : "Load"));
      setText(unload, label("Unload"));
      setText(scope, isOnVersionPage && !load.hidden ? WHOLE_MODEL : "");
      if (hadFocus && unload.hidden) load.focus();
    },
  };
}
