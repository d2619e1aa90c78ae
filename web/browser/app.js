// The form, the address and the result. What the program answers is a command's own page, in which
// it has escaped every name.
/* global Core, compile, enhance, make, mainFile, shellLine, usesField, wordsOf */

const longestSharedConfig = 8192;
const form = document.querySelector("form");
const result = document.querySelector("#result");
const parts = JSON.parse(document.querySelector("#parts").textContent);
const fields = [...form.querySelectorAll("[name]")];
const field = name => form.elements.namedItem(name);
const values = () => Object.fromEntries(fields.map(each => [each.name, each.value.trim()]));

let core;
let sharedConfig = "";
let addressTimer;

function showError(error, help) {
  result.replaceChildren(make("div", {class: "error", role: "alert"},
    make("p", {}, make("b", {}, "error: "), error), make("p", {}, make("b", {}, "help: "), help)));
}

function show(answer) {
  if (answer.error) {
    showError(answer.error, answer.help);
  } else if (answer.format !== "html") {
    result.replaceChildren(make("pre", {}, answer.text));
  } else {
    const {body} = new DOMParser().parseFromString(answer.text, "text/html");
    result.replaceChildren(...[...body.children].filter(child => child.tagName !== "SCRIPT"));
    enhance(result);
  }
}

// Browsers limit how often an address may change.
function rememberSoon(now) {
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => {
    const kept = new URLSearchParams(Object.entries(now).filter(
      ([name, value]) => !field(name).parentNode.hidden && (value || field(name).defaultValue)));
    if (sharedConfig && !Object.hasOwn(parts.examples, now.model)) kept.set("config", sharedConfig);
    history.replaceState(null, "", `#${kept}`);
  }, 200);
}

function questionOf(now) {
  const dropped = core.files.map(file => file.name);
  const isExample = Object.hasOwn(parts.examples, now.model);
  const isHere = isExample || dropped.includes(now.model);
  return {words: wordsOf(now, dropped), isExample, isHere};
}

function update() {
  const now = values();
  for (const each of fields) {
    const asks = each.parentNode.dataset.for;
    const isAsked = !asks || asks.split(" ").includes(now.ask);
    each.parentNode.hidden = !isAsked || !usesField(each.name, now);
    if (each.slider) each.slider.value = nearestStep(each);
  }
  rememberSoon(now);
  const {words, isExample, isHere} = questionOf(now);
  const finish = (answer, isLatest) => {
    document.querySelector("#command").textContent = shellLine(words);
    show(answer);
    result.setAttribute("aria-busy", !isLatest);
  };
  result.setAttribute("aria-busy", true);
  const absent = !isHere && {
    error: `the question is about ${now.model}, which this page has not been given`,
    help: "drop that file in, or pick an example",
  };
  core.ask({words, isExample}, (answer, isLatest) => finish(absent || answer, isLatest));
}

// Where the slider stands for a value that was typed.
function nearestStep(input) {
  const size = text =>
    parseFloat(text) * (/k$/i.test(text) ? 1024 : /m$/i.test(text) ? 2 ** 20 : 1);
  return Math.max(input.steps.findLastIndex(step => size(step) <= size(input.value)), 0);
}

function addSlider(input) {
  input.steps = input.dataset.steps.split(" ");
  input.slider = make("input", {type: "range", min: 0, max: input.steps.length - 1,
    "aria-label": input.parentNode.textContent.trim()});
  input.slider.oninput = () => {
    input.value = input.steps[input.slider.value];
  };
  input.after(input.slider);
}

function offer(select, value) {
  const isOffered = [...select.options].some(option => option.value === value);
  if (!isOffered) select.add(new Option(value, value));
  select.value = value;
}

// Models differ in the steps that they take, so the first of these that has an answer is asked.
async function fitStepToModel() {
  if (!questionOf(values()).isHere) return update();
  const usual = name => field(name).value || field(name).defaultValue;
  const unset = {context: "", users: ""};
  const steps = [
    {context: usual("context"), users: usual("users")},
    {context: field("context").defaultValue, users: usual("users")},
    unset,
    {context: "128", users: "", step: "prefill"},
  ];
  result.setAttribute("aria-busy", true);
  let chosen = steps[0];
  for (const step of /analyze|inspect/.test(field("ask").value) ? steps : []) {
    const {words, isExample} = questionOf({...values(), ...step, ask: "analyze", more: ""});
    const answer = await new Promise(resolve => core.ask({words, isExample}, resolve));
    // With no step that works, the error that matters is that of the model as it is.
    chosen = answer.error ? unset : step;
    if (!answer.error) break;
  }
  for (const [name, value] of Object.entries(chosen)) field(name).value = value;
  update();
}

// `isAsked` if the address has already put a question about these files.
async function useFiles(files, isAsked = false) {
  if (files.length === 0) return;
  result.setAttribute("aria-busy", true);
  const name = mainFile(files.map(file => file.name));
  const isSmallConfig =
    files.length === 1 && /\.json$/i.test(name) && files[0].size <= longestSharedConfig;
  // One character for each byte, whatever the file's encoding.
  sharedConfig =
    isSmallConfig ? String.fromCharCode(...new Uint8Array(await files[0].arrayBuffer())) : "";
  const model = field("model");
  const keepsQuestion = isAsked || (model.value === name && core.files.length === 0);
  for (const option of [...model.options]) {
    if (!Object.hasOwn(parts.examples, option.value)) option.remove();
  }
  offer(model, name);
  core.useFiles(files);
  if (keepsQuestion) {
    update();
  } else {
    if (/\.onnx$/i.test(name) && field("ask").value !== "inspect") field("ask").value = "analyze";
    fitStepToModel();
  }
}

function readAddress() {
  const asked = new URLSearchParams(location.hash.slice(1));
  for (const each of fields.filter(({name}) => asked.has(name))) {
    if (each.options && each.name !== "ask") offer(each, asked.get(each.name));
    else each.value = asked.get(each.name);
  }
  if (!field("ask").value) field("ask").value = "analyze";
  const name = field("model").value;
  if (asked.has("config") && !name.includes("/")) {
    const bytes = Uint8Array.from(asked.get("config"), each => each.charCodeAt(0));
    useFiles([new File([bytes], name)], true);
  } else {
    update();
  }
}

async function start() {
  core = new Core(await compile(parts.program), parts.worker, parts.examples);
  const listed = await new Promise(
    resolve => core.ask({words: ["devices", "--format=json"], isExample: true}, resolve));
  for (const {name, title} of JSON.parse(listed.text).devices) {
    field("device").add(new Option(title, name));
  }
  for (const name of Object.keys(parts.examples)) {
    field("model").add(new Option(name.replace(/^examples\/|\.json$/g, ""), name));
  }
  field("device").querySelector("[value=h100-sxm]").defaultSelected = true;
  for (const input of form.querySelectorAll("[data-steps]")) addSlider(input);
  const picker = form.querySelector("[type=file]");
  picker.onchange = () => useFiles([...picker.files]);
  form.oninput = ({target}) => {
    if (target.name === "model" || target.name === "ask") fitStepToModel();
    else if (target !== picker) update();
  };
  form.onsubmit = document.ondragover = event => event.preventDefault();
  document.ondrop = event => {
    event.preventDefault();
    useFiles([...event.dataTransfer.files]);
  };
  window.onhashchange = () => {
    form.reset();
    readAddress();
  };
  readAddress();
}

start().catch(problem => showError(`the program did not start: ${problem.message}`,
  "use Chrome or Edge 97, Firefox 113 or Safari 16.4, or a later one"));
