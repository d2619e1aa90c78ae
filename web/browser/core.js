// The page's side of the worker. Of the questions that come while it is busy, it answers the last.
/* exported Core, compile */

// A question that was overtaken is given this long to finish, since a new worker starts cold.
const patienceMs = 400;

async function compile(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; ++i) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return WebAssembly.compile(await new Response(stream).arrayBuffer());
}

class Core {
  constructor(program, source, examples) {
    Object.assign(this, {program, examples, running: null, waiting: null});
    this.address = URL.createObjectURL(new Blob([source], {type: "text/javascript"}));
    this.useFiles([]);
  }

  useFiles(files) {
    this.files = files;
    this.restart();
  }

  restart() {
    const {program, examples, files} = this;
    if (this.worker) this.worker.terminate();
    this.worker = new Worker(this.address);
    this.worker.postMessage({program, examples, files});
    this.worker.onmessage = ({data}) => {
      const {show} = this.running;
      const isLatest = !this.waiting;
      if (data.isBroken) this.restart();
      else this.next();
      show(data, isLatest);
    };
    this.next();
  }

  next() {
    clearTimeout(this.timer);
    Object.assign(this, {running: this.waiting, waiting: null, timer: null});
    if (this.running) this.worker.postMessage(this.running.question);
  }

  // `show(answer, isLatest)` is not called for a question that is dropped.
  ask(question, show) {
    this.waiting = {question, show};
    if (!this.running) this.next();
    else if (!this.timer) this.timer = setTimeout(() => this.restart(), patienceMs);
  }
}
