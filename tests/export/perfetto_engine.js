// Runs the engine of Perfetto's UI, which is written for a browser's worker, as a filter: RPC
// requests on standard input, and their responses on standard output.
const [folder] = Deno.args;
const self = { location: { href: "https://perfetto.invalid/" } };

class XMLHttpRequest {
  open(_method, name) {
    this.response = Deno.readFileSync(`${folder}/${name}`).buffer;
  }
  send() {}
}

const bundle = Deno.readTextFileSync(`${folder}/engine_bundle.js`);
const globals = {
  self,
  XMLHttpRequest,
  WorkerGlobalScope: {},
  process: undefined,
  window: undefined,
};
new Function(...Object.keys(globals), bundle)(...Object.values(globals));

const responses = [];
const port = { postMessage: (bytes) => responses.push(bytes) };
const requests = await new Response(Deno.stdin.readable).bytes();
self.onmessage({ data: port });
port.onmessage({ data: requests });
await new Blob(responses).stream().pipeTo(Deno.stdout.writable);
