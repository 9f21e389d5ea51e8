import { randomUUID } from 'node:crypto';
import { readdirSync, realpathSync } from 'node:fs';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { PodStore } from '#lib/batch/store/pod-store.js';
import { findTool, launch, sh, tempDir, testImages, until } from '../support/index.js';

export const files = (name, content, rest = {}) => ({
  kind: 'files',
  name,
  files: Object.entries(content).map(([path, data]) => ({ path, data: Buffer.from(data), mode: 0o644, ...rest })),
});
export const emptyDir = (name, memory = false) => ({ kind: 'emptyDir', name, memory });
export const at = (volume, path, rest = {}) => ({ volume, path, readOnly: false, ...rest });
/** A container that runs JavaScript on the host. */
export const node = (code, rest) => sh('', { command: [process.execPath, '--eval', code], ...rest });
export const exec = (script) => ({ exec: { command: ['sh', '-c', script] } });

const resolveContainer = ({
  name,
  image,
  command = [],
  args = [],
  env = {},
  workingDir,
  mounts = [],
  podIPMarker,
}) => ({ name, image, command, args, env, workingDir, mounts, podIPMarker });

/** A resolved pod from containers that hold the spec's fields and the resolved ones (`env` as an object, `mounts`). */
export function resolvedPod({ containers, initContainers = [], volumes = [], restartPolicy = 'Never', ...spec }) {
  const ref = { uid: randomUUID(), namespace: 'test', name: 'p' };
  const specOf = (container) => ({ ...container, env: container.specEnv, mounts: undefined });
  return {
    ...ref,
    pod: {
      metadata: ref,
      spec: { ...spec, restartPolicy, containers: containers.map(specOf), initContainers: initContainers.map(specOf) },
    },
    restartPolicy,
    containers: containers.map(resolveContainer),
    initContainers: initContainers.map(resolveContainer),
    volumes,
    pullCredentials: [],
  };
}

/** The busybox folder for every container, changed by `image`. */
export async function inApptainer(pod, { image, ...settings } = {}) {
  const planned = { path: realpathSync((await testImages()).busybox.directory), env: ['PATH=/bin'], ...image };
  const images = Object.fromEntries([...pod.initContainers, ...pod.containers].map(({ name }) => [name, planned]));
  return { kind: 'apptainer', program: await findTool('apptainer'), images, ...settings };
}

export const onHost = () => ({ kind: 'host' });

/** One pod directory and its runner, as an executor sees them. */
class Trial {
  constructor(directory, pod, scratch) {
    Object.assign(this, { directory, pod, scratch });
  }

  /** `before` goes before the runner's command, and `program` stands in for its bundle. */
  start({ before = [], env, program } = {}) {
    const [nodejs, bundle, ...rest] = this.directory.runnerCommand();
    const [first, ...args] = [...before, nodejs, program ?? bundle, ...rest];
    this.runner = launch(first, args, { env: { PATH: process.env.PATH, ...env }, cwd: '/' });
    return this;
  }

  status(test) {
    let last;
    const what = () => `${test} at ${JSON.stringify(last)}; the runner said: ${this.runner?.output}`;
    return until(what, async () => {
      last = await this.directory.status();
      if (last?.done && !test(last)) throw new Error(`the pod ended without ${what()}`);
      return last && test(last) && last;
    });
  }

  async container(test, name = 'main') {
    const find = ({ containers }) => containers.find((report) => report.name === name);
    return find(await this.status((status) => find(status) && (status.endpoint || status.done) && test(find(status))));
  }

  running(name) {
    return this.container(({ state }) => state.running, name);
  }

  async event(reason) {
    const find = ({ events = [] }) => events.find((event) => event.reason === reason);
    return find(await this.status(find));
  }

  /** Waits for the end; gives the status with each container's termination in `ends` and its last log in `logs`. */
  async done() {
    const status = await this.status(({ done }) => done);
    const ended = status.containers.filter(({ state }) => state.terminated);
    const logs = await Promise.all(
      ended.map(async ({ name, restartCount }) => [name, await this.log(name, { attempt: restartCount })]),
    );
    return {
      ...status,
      ends: Object.fromEntries(ended.map(({ name, state }) => [name, state.terminated])),
      logs: Object.fromEntries(logs),
    };
  }

  async log(name = 'main', options = {}) {
    return text(
      await this.directory.logs(name, { attempt: 0, previous: false, follow: false, timestamps: false, ...options }),
    );
  }

  logged(pattern, name) {
    let log;
    return until(
      () => `${pattern} in the log: ${log}`,
      async () => {
        const status = await this.directory.status();
        log = await this.log(name).catch(() => '');
        if (pattern.test(log)) return log;
        if (status?.done)
          throw new Error(`the pod ended without ${pattern} in the log: ${log} ${JSON.stringify(status)}`);
      },
    );
  }

  /** Begins an exec, or an attach if there is no command. `seen` grows with the output. */
  open(command, { stdin, size, name = 'main' } = {}) {
    const streams = {
      stdout: new PassThrough(),
      stderr: new PassThrough(),
      stdin,
      resize: size && new PassThrough({ objectMode: true }),
    };
    const seen = { stdout: '', stderr: '' };
    const left = new AbortController();
    for (const stream of ['stdout', 'stderr']) {
      streams[stream].on('data', (chunk) => {
        seen[stream] += chunk;
      });
    }
    streams.resize?.write(size);
    const result = command
      ? this.directory.exec(name, command, streams, left.signal)
      : this.directory.attach(name, streams, left.signal);
    const shown = (pattern) =>
      until(
        () => `${pattern} in ${JSON.stringify(seen)}`,
        () => pattern.test(seen.stdout),
      );
    return { ...streams, seen, result, shown, leave: () => left.abort() };
  }

  async exec(command, options) {
    const { result, seen } = this.open(command, options);
    return { code: await result, ...seen };
  }

  /** Has containers that wait try again now. */
  async nudge() {
    await this.directory.update({ volumes: [], containers: this.pod.containers });
  }

  get leftovers() {
    return readdirSync(this.scratch);
  }
}

/** Inside a `describe`: gives functions that store a pod and run one. Runners left are killed after the suite. */
export function trials(defaultLauncher) {
  const all = [];
  after(() => Promise.all(all.map(({ runner }) => runner?.kill('SIGKILL') && runner.exited)));
  const prepare = async (
    spec,
    { launcher = defaultLauncher, settings, plan, store = new PodStore(tempDir()), scratch = tempDir() } = {},
  ) => {
    const pod = resolvedPod(spec);
    const { directory } = await store.create(pod);
    await directory.writePlan({ launcher: await launcher(pod, settings), scratch, address: '127.0.0.1', ...plan });
    all.push(new Trial(directory, pod, scratch));
    return all.at(-1);
  };
  const start = async (spec, options) => (await prepare(spec, options)).start(options);
  return { prepare, start, run: async (spec, options) => (await start(spec, options)).done() };
}
