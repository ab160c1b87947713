// A model's versions: in words, and as a table with each one's traffic.

import { fill, h, keyedRows, setText, span } from "../shared/dom.js";
import { amount, duration, sum } from "../shared/format.js";
import { card, pill, row, table } from "../shared/parts.js";
import { linkTo } from "../shared/shell.js";
import { createMeter } from "./meter.js";

const LIST = new Intl.ListFormat("en");

/** @param {VersionRow} version */
export const isLoaded = (version) => version.load_seconds !== null;

/** @param {{version: number}[]} versions */
export const named = (versions) =>
  `version${versions.length === 1 ? "" : "s"} ${LIST.format(versions.map((it) => `${it.version}`))}`;

/** @param {ModelRow["failures"][number]} failure */
export const failureTitle = ({ version }) =>
  `${version === null ? "The model" : `Version ${version}`} failed to load`;

/**
 * Such as "2 serving · 3 failed · 1 ready". The one that serves takes the requests that name none.
 * @param {ModelRow} model
 */
export function summary(model) {
  const shown = model.versions.filter(({ state }) => state !== "unloaded" && state !== "unknown");
  const role = (/** @type {VersionRow} */ it) =>
    it.version === model.default && it.state === "ready" ? "serving" : it.state;
  const roles = [...new Set(shown.map(role))].sort(
    (a, b) => Number(b === "serving") - Number(a === "serving"),
  );
  const numbers = (/** @type {string} */ name) =>
    shown.flatMap((it) => (role(it) === name ? it.version : []));
  const stale = shown.filter(
    (it) => isLoaded(it) && model.failures.some(({ version }) => version === it.version),
  );
  return [
    ...roles.map((name) => `${numbers(name).join(", ")} ${name}`),
    ...stale.map((it) => `${it.version} failed to reload`),
  ].join(" · ");
}

/** @param {string} name */
export function createVersions(name) {
  const body = h("tbody");
  const element = card("Versions", table(["Version", "State", "Requests/s", "Load time"], body));
  const newMeter = () => createMeter((it) => ({ requests: [sum(Object.values(it.statuses))] }));
  /** @type {Map<number, {meter: ReturnType<typeof newMeter>, rate: number | undefined}>} */
  let measured = new Map();
  /** @type {ModelRow | undefined} */
  let model;

  const showRows = keyedRows(
    body,
    (/** @type {VersionRow} */ it) => `${it.version}`,
    ({ version }) => {
      const [mark, state, rate, took] = [span("quiet"), span(""), span(""), span("")];
      const update = (/** @type {VersionRow} */ it) => {
        const perSecond = measured.get(version)?.rate;
        if (state.textContent !== it.state) fill(state, pill(it.state));
        setText(mark, version === model?.default ? " default" : "");
        setText(rate, !isLoaded(it) ? "" : perSecond === undefined ? "–" : amount(perSecond));
        setText(took, it.load_seconds === null ? "" : duration(it.load_seconds));
      };
      const link = h("a", { href: linkTo("models", name, version) }, `${version}`);
      return { element: row([link, mark], state, rate, took), update };
    },
  );

  return {
    element,
    /** @param {ModelRow} latest */
    update(latest) {
      model = latest;
      element.hidden = !model.versions.length;
      showRows(model.versions);
    },
    /** @param {VersionPerformance[]} reports Those that are left out have no rate. */
    measure(reports) {
      measured = new Map(
        reports.map((report) => {
          const meter = measured.get(report.version)?.meter ?? newMeter();
          return [report.version, { meter, rate: meter.read(report)?.requests[0] }];
        }),
      );
      showRows(model?.versions ?? []);
    },
  };
}
