// Shows a call as code, in the chosen language.

import { div, fill, setText, span } from "../shared/dom.js";
import { button, choices, code, download } from "../shared/parts.js";
import { bodyFile, curl, python } from "./snippets.js";

const LANGUAGES = { curl, Python: python };

/** @type {keyof typeof LANGUAGES} The last choice holds for the next view. */
let language = "curl";

export function createSnippet() {
  const [snippet, file] = [code(""), div("foot")];
  const copy = button("Copy", copySnippet, "small");
  /** @type {Call | undefined} */
  let shown;

  /** @param {Call | undefined} call */
  function show(call) {
    shown = call;
    const text = call ? LANGUAGES[language](call) : "# The call appears here once the form is complete.";
    fill(
      snippet,
      text.split(/("(?:[^"\\\n]|\\.)*")/).map((part, at) => (at % 2 ? span("string", part) : part)),
    );
    setText(copy, "Copy");
    const name =
      call && !(call.body instanceof File) && !(language === "Python" && call.python) && bodyFile(call);
    const save = () => name && download(name, /** @type {string | Blob} */ (call.body));
    fill(
      file,
      name && [span("quiet", "The body is read from a file."), button(`Save ${name}`, save, "small")],
    );
  }

  async function copySnippet() {
    getSelection()?.selectAllChildren(snippet);
    // Pages served over plain HTTP have no `navigator.clipboard`.
    const copied = await navigator.clipboard?.writeText(snippet.textContent ?? "").then(
      () => true,
      () => false,
    );
    setText(copy, copied || document.execCommand("copy") ? "Copied" : "Selected");
  }

  const chooseLanguage = (/** @type {string} */ name) => {
    language = /** @type {typeof language} */ (name);
    show(shown);
  };
  const head = div("foot", choices("Language", Object.keys(LANGUAGES), language, chooseLanguage), copy);
  return { element: div("snippet", head, snippet, file), show };
}
