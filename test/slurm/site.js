import { randomUUID } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { silentLogger } from '#lib/common/logger.js';
import { SlurmProvider } from 'podferry/slurm';
import { IMAGE, sharedSandbox, tempDir, until } from '../support/index.js';

export const OWNER = { node: 'site', cluster: 'test' };
const COMMANDS = ['sbatch', 'squeue', 'scancel', 'sinfo', 'sacct', 'srun'];

/** Annotations by their short names. */
export const slurmAnnotations = (values = {}) =>
  Object.fromEntries(Object.entries(values).map(([name, value]) => [`slurm-job.vk.io/${name}`, value]));

/** A pod as the library hands it over, with one container that runs a shell script. */
export function podOf({
  script = 'true',
  image = IMAGE,
  annotations,
  namespace = 'default',
  container,
  spec,
  mounts = [],
  ...rest
} = {}) {
  const uid = randomUUID();
  const ref = { uid, namespace, name: `p-${uid.slice(0, 8)}` };
  const command = script === null ? [] : ['sh', '-c', script];
  return {
    ...ref,
    pod: {
      metadata: { ...ref, annotations: slurmAnnotations(annotations) },
      spec: { terminationGracePeriodSeconds: 30, containers: [{ name: 'main', image, ...container }], ...spec },
    },
    restartPolicy: 'Never',
    initContainers: [],
    containers: [{ name: 'main', image, command, args: [], env: {}, mounts }],
    volumes: [],
    pullCredentials: [],
    ...rest,
  };
}

export const mainOf = (report) => report.containers.find(({ name }) => name === 'main')?.state ?? {};
export const isDone = (report) => report.done;
export const isRunning = (report) => mainOf(report).running;
export const idOf = (report) => /^Slurm job (\d+)$/.exec(report.id)?.[1];

/** The fields of `scontrol show job`. */
export async function showJob(slurm, id) {
  const shown = await slurm.run('scontrol', ['--oneliner', 'show', 'job', id]);
  return Object.fromEntries(
    [...shown.matchAll(/(?:^| )([\w/:]+)=(.*?)(?= +[\w/:]+=|\s*$)/g)].map(([, key, value]) => [key, value]),
  );
}

/** A provider of its own on real Slurm. Slurm's commands go through scripts that count calls and inject faults. */
class Site {
  dir = tempDir();
  shared = join(this.dir, 'shared');
  events = [];
  #providers = [];

  constructor(sandbox, slurm, more) {
    const base = sandbox.providerOptions;
    this.slurm = slurm;
    mkdirSync(this.shared);
    for (const command of COMMANDS) {
      const own = join(this.dir, command);
      const lines = [
        `REAL=${join(slurm.bin, command)} HERE=${this.dir}`,
        `echo "$*" >> ${own}.calls`,
        `[ ! -f ${own}.sh ] || . ${own}.sh`,
        'exec $REAL "$@"',
      ];
      writeFileSync(own, `#!/bin/sh\n${lines.join('\n')}\n`, { mode: 0o755 });
    }
    more = typeof more === 'function' ? more(this) : more;
    this.options = {
      ...base,
      directory: join(this.dir, 'state'),
      slurmBin: this.dir,
      slurmConf: slurm.conf,
      allowedFolders: [this.shared],
      ...more,
      images: { ...base.images, ...more.images },
    };
    this.start();
  }

  /** Makes another provider on the same directory, which later calls go to. */
  start() {
    this.provider = new SlurmProvider(this.options);
    this.#providers.push(this.provider);
    return this.provider;
  }

  ctx(owner = OWNER, signal = AbortSignal.timeout(60_000)) {
    return { owner, signal, logger: silentLogger, event: (event) => this.events.push(event), handedOver: [] };
  }

  /** Shell text to run before a command, with the real one in $REAL and a folder in $HERE. */
  inject(command, script = '') {
    writeFileSync(join(this.dir, `${command}.sh`), script);
  }

  #lines(file) {
    return existsSync(file) ? readFileSync(file, 'utf8').split('\n').slice(0, -1) : [];
  }

  /** The arguments of each call to a command so far. */
  calls(command) {
    return this.#lines(join(this.dir, `${command}.calls`));
  }

  /** A pod that adds a line to a file each time it runs; `runs` counts them. */
  counted({ script = 'true', ...rest } = {}) {
    const volumes = [{ kind: 'hostPath', name: 'shared', path: this.shared, type: 'Directory' }];
    const mounts = [{ volume: 'shared', path: '/shared', readOnly: false }];
    const pod = podOf({ script: `echo >> "/shared/$POD"; ${script}`, volumes, mounts, ...rest });
    pod.containers[0].env.POD = pod.uid;
    return pod;
  }

  runs(pod) {
    return this.#lines(join(this.shared, pod.uid)).length;
  }

  async create(pod, owner) {
    await this.provider.createPod(pod, this.ctx(owner));
    return pod;
  }

  delete(pod, owner) {
    return this.provider.deletePod(pod, this.ctx(owner));
  }

  async report(pod, owner) {
    return (await this.provider.listPods(this.ctx(owner))).find(({ uid }) => uid === pod.uid);
  }

  wait(pod, test, owner) {
    let last;
    return until(
      () => `${test.name || test} with ${JSON.stringify(last)}`,
      async () => {
        last = await this.report(pod, owner);
        return last && test(last) && last;
      },
    );
  }

  async log(pod) {
    return text(
      await this.provider.logs(
        pod,
        'main',
        { attempt: 0, previous: false, follow: false, timestamps: false },
        this.ctx(),
      ),
    );
  }

  /** Runs a pod to its end, and gives its report with its exit code and log. */
  async run(pod) {
    const report = await this.wait(await this.create(pod), isDone);
    const exitCode = mainOf(report).terminated?.exitCode;
    return { ...report, exitCode, log: exitCode === undefined ? undefined : await this.log(pod) };
  }

  /** This site's jobs that are queued or running, as Slurm tells. */
  async jobs(pod) {
    const rows = (await this.slurm.run('squeue', ['--noheader', '--format=%A %T %Z']))
      .split('\n')
      .map((line) => line.split(' '));
    return rows
      .filter(([, , path]) => path?.startsWith(this.dir) && path.endsWith(pod?.uid ?? ''))
      .map(([id, state, path]) => ({ id, state, path }));
  }

  async close() {
    await Promise.all(this.#providers.map((provider) => provider.close()));
    const ids = (await this.jobs()).map(({ id }) => id);
    if (ids.length > 0) await this.slurm.run('scancel', ids);
    await until("the site's jobs to end", async () => (await this.jobs()).length === 0);
  }
}

/** A test's body that runs on a new site. `options`, which may be a function of the site, go over the sandbox's. */
export const onSite =
  (options, work, getSlurm = async () => (await sharedSandbox()).slurm) =>
  async () => {
    const site = new Site(await sharedSandbox(), await getSlurm(), options);
    try {
      await work(site);
    } finally {
      await site.close();
    }
  };
