// From the form's values to a command's words. Nothing is computed here.
/* exported wordsOf, shellLine, mainFile, usesField */

// The file to name, of several that were dropped together.
function mainFile(names) {
  const sorted = [...names].sort();
  for (const pattern of [/\.onnx$/i, /^(?!.*mmproj).*\.gguf$/i, /^config\.json$/]) {
    const found = sorted.find(name => pattern.test(name));
    if (found) return found;
  }
  return sorted[0];
}

function usesField(name, {ask, load}) {
  if (ask !== "size" && ask !== "simulate") return true;
  const byUsers = load === "users";
  if (name === "users") return byUsers;
  return name !== "rate" || !(byUsers || (load === "full" && ask === "size"));
}

function optionsOf(form) {
  const {ask, context, users} = form;
  if (ask === "local") {
    return {"--engine": "llama.cpp", "--context-tokens": context, "--batch-size": users};
  }
  if (ask === "analyze" || ask === "inspect") {
    return {[form.step === "prefill" ? "--input-tokens" : "--cached-tokens"]: context,
      "--batch-size": users};
  }
  const [byRate, byUsers] = [usesField("rate", form), usesField("users", form)];
  const limit = byRate || byUsers ? "--max-p99" : "--max";
  return {
    "--prompt-tokens": context,
    "--output-tokens": form.answer,
    "--requests-per-second": byRate && form.rate,
    "--concurrency": byUsers && users,
    "--count": ask === "simulate" && form.gpus,
    [`${limit}-ttft-ms`]: form.ttft,
    [`${limit}-tpot-ms`]: form.tpot,
    "--price-per-hour": ask === "size" && form.price,
  };
}

// `dropped` has the names of the files that the model came with.
function wordsOf(form, dropped) {
  const asPath = name => name.startsWith("-") ? `./${name}` : name;
  const projector = dropped.includes(form.model) && /\.gguf$/i.test(form.model) &&
    dropped.find(name => name !== form.model && /mmproj.*\.gguf$/i.test(name));
  const options = {"--device": form.device, ...optionsOf(form), "--weight-dtype": form.weights,
    "--mmproj": projector && asPath(projector)};
  const more = [...form.more.matchAll(/(?:"[^"]*"|'[^']*'|\S)+/g)]
    .map(([word]) => word.replace(/"([^"]*)"|'([^']*)'/g, "$1$2"));
  return [form.ask === "local" ? "size" : form.ask, asPath(form.model),
    ...Object.entries(options).filter(([, value]) => value).flat(), ...more];
}

function shellLine(words) {
  const quoted = word => /^[\w./@:+,=-]+$/.test(word) ? word : `'${word.replace(/'/g, "'\\''")}'`;
  return ["ridgeline", ...words.map(quoted)].join(" ");
}
