// Runs the library, away from the page. Its first message has the program and the files, which
// never change; each later one is a command.
/* global startRidgeline */

async function start({program, examples, files}) {
  const core = await startRidgeline({
    instantiateWasm: (imports, ready) => {
      WebAssembly.instantiate(program, imports).then(ready);
      return {};
    },
  });
  core.FS.mkdir("/examples");
  for (const [name, text] of Object.entries(examples)) core.FS.writeFile(`/${name}`, text);
  // This file system reads a part of a file only when it is asked for that part.
  core.FS.mkdir("/model");
  core.FS.mount(core.WORKERFS, {files}, "/model");
  return core;
}

let started;
self.onmessage = async ({data}) => {
  if (data.program) {
    started = start(data);
    return;
  }
  try {
    const core = await started;
    core.FS.chdir(data.isExample ? "/" : "/model");
    self.postMessage(
      JSON.parse(core.ccall("ridgeline_ask", "string", ["string"], [JSON.stringify(data.words)])));
  } catch (problem) {
    self.postMessage({
      error: `the program stopped: ${problem.message}`,
      help: "if the file has changed, drop it in again; or run the command in a terminal",
      isBroken: true,
    });
  }
};
