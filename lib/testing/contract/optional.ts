import { PassThrough, Readable } from 'node:stream';
import { quote } from 'shlex';
import { suggestion } from '../../common/options.js';
import { ALL_FEATURES } from '../../pod-spec/features.js';
import { refOf } from '../../pod-spec/pods.js';
import { isQuantity } from '../../pod-spec/quantity.js';
import { type FilesVolume, hasCode, type LogOptions, type PodReport, type ResolvedPod } from '../../provider/index.js';
import { claimPort } from '../host/claims.js';
import { BACKEND_CASES, VOLUME_CASES } from './backend.js';
import type { OptionalHook } from './options.js';
import { IDLE } from './sample-pod.js';
import { type ContractCase, check, isRunning, settle, type Trial } from './trial.js';

/** A provider that runs commands on this host may find no busybox there, but has this Node. */
const webServer = (port: number): string => `command -v busybox && exec busybox httpd -f -p 127.0.0.1:${port}
exec ${quote(process.execPath)} -e 'http.createServer((_, reply) => reply.end()).listen(${port}, "127.0.0.1")'`;

const WHOLE_LOG: LogOptions = { attempt: 0, previous: false, follow: false, timestamps: false };

const textOf = async (stream: Readable): Promise<string> => (await stream.toArray()).join('');
const settingsFile = (text: string): FilesVolume => ({
  kind: 'files',
  name: 'settings',
  files: [{ path: 'file', data: Buffer.from(text), mode: 0o644 }],
});

function unlessUnsupported(error: unknown): string {
  if (hasCode(error, 'NotSupported')) throw error;
  return String(error);
}

function collector(): PassThrough & { text: string } {
  const stream = Object.assign(new PassThrough(), { text: '' });
  return stream.on('data', (chunk: Buffer) => {
    stream.text += String(chunk);
  });
}

function readLog(trial: Trial, pod: ResolvedPod, options?: Partial<LogOptions>): Promise<string> {
  return trial.call('logs', (ctx) =>
    trial.provider.logs?.(refOf(pod.pod), 'main', { ...WHOLE_LOG, ...options }, ctx).then(textOf),
  );
}

function stop(trial: Trial, pod: ResolvedPod, graceSeconds: number): Promise<void> {
  return trial.call('stopPod', (ctx) => trial.provider.stopPod?.(refOf(pod.pod), graceSeconds, ctx));
}

async function expectLog(trial: Trial, pod: ResolvedPod, options: Partial<LogOptions>, pattern: RegExp): Promise<void> {
  const log = await readLog(trial, pod, options);
  check(
    pattern.test(log),
    `logs with ${JSON.stringify(options)} must match ${pattern}, but gave ${JSON.stringify(log)}`,
  );
}

/** The rules for each optional method. */
export const OPTIONAL_CASES: Record<OptionalHook, ContractCase[]> = {
  features: [
    {
      title: 'names only features that exist',
      async run(trial) {
        const features = await trial.call('features', (ctx) => trial.provider.features?.(ctx));
        const stray = features.find((name) => !ALL_FEATURES.includes(name));
        check(stray === undefined, `features gave ${stray}; ${suggestion(String(stray), ALL_FEATURES)}`);
      },
    },
  ],

  backendId: BACKEND_CASES,

  createVolume: VOLUME_CASES,

  stopPod: [
    {
      title: 'ends a pod gracefully, and keeps its exit code',
      async run(trial) {
        const pod = await trial.start();
        await settle();
        await stop(trial, pod, 600);
        const { exitCode } = await trial.ended(pod, 'stopPod has not ended a command that exits on SIGTERM');
        check(
          exitCode === 0,
          `stopPod must send SIGTERM and wait, but a command that then exits with 0 ended with ${exitCode}`,
        );
      },
    },
    {
      title: 'kills a pod at the earliest deadline that it was given',
      needsCommands: true,
      async run(trial) {
        const pod = await trial.start({ script: IDLE.replace('"exit 0"', '""') });
        await settle();
        for (const graceSeconds of [600, 1, 600]) await stop(trial, pod, graceSeconds);
        const { exitCode } = await trial.ended(
          pod,
          'stopPod has not killed a command that ignores SIGTERM: ' +
            'a repeat may bring the deadline forward, never back',
        );
        check(exitCode === 137, `a killed container has the exit code 137, not ${exitCode}`);
      },
    },
  ],

  updatePod: [
    {
      title: 'brings changed files to a running pod',
      async run(trial) {
        const script = 'n=0; until [ "$(cat /settings/file)" = new ] || [ $((n += 1)) -gt 1500 ]; do sleep 0.2; done';
        const pod = await trial.start({ script, volumes: { '/settings': settingsFile('old') } });
        const isMounted = trial.settings.runsCommands && (await trial.hasFeature('files'));
        const update = (): Promise<void> =>
          trial.call('updatePod', (ctx) =>
            trial.provider.updatePod?.(refOf(pod.pod), { volumes: [settingsFile('new')], containers: [] }, ctx),
          );
        await update();
        await update();
        if (isMounted) await trial.ended(pod, 'the container does not see the file that updatePod was given');
        else check(isRunning(await trial.report(pod)), 'updatePod must leave the pod running');
      },
    },
  ],

  watchPods: [
    {
      title: 'reports the pods that it holds, then each change, until it is aborted',
      async run(trial) {
        const earlier = await trial.start();
        const seen = new Map<string, PodReport>();
        const watching = new AbortController();
        let failure: Error | undefined;
        const fail = (error: unknown): void => {
          failure ??= error as Error;
        };
        const take = (value: PodReport): void => {
          try {
            const report = trial.checked(value, 'watchPods must give reports');
            seen.set(report.uid, report);
          } catch (error) {
            fail(error);
          }
        };
        const watch = trial.provider.watchPods?.(take, trial.context(watching.signal)).catch(fail);
        const pushed = ({ uid }: ResolvedPod, fault: string): Promise<unknown> =>
          trial.until(
            () => `watchPods has not reported ${fault}`,
            () => {
              if (failure) throw failure;
              return isRunning(seen.get(uid));
            },
          );
        try {
          await pushed(earlier, 'a pod from before the call: begin with every pod');
          await pushed(await trial.start(), 'that a new pod runs');
        } finally {
          watching.abort();
        }
        await trial.inTime('ending watchPods by ctx.signal', Promise.resolve(watch));
      },
    },
  ],

  nodeStatus: [
    {
      title: 'gives quantities, and no problem while the backend is well',
      async run(trial) {
        const { capacity, problem } = await trial.call('nodeStatus', (ctx) => trial.provider.nodeStatus?.(ctx));
        check(!problem, `nodeStatus reports a problem, which stops all scheduling: ${problem}`);
        for (const [name, amount] of Object.entries(capacity ?? {})) {
          check(
            typeof amount === 'string' && isQuantity(amount),
            `the capacity of ${name} must be a string such as '4' or '20Gi'`,
          );
        }
      },
    },
  ],

  logs: [
    {
      title: 'throws NotFound for a pod that it does not hold',
      async run(trial) {
        const failure: unknown = await readLog(trial, await trial.pod()).catch((error: unknown) => error);
        if (hasCode(failure, 'NotSupported')) throw failure;
        check(
          hasCode(failure, 'NotFound'),
          `logs must throw new ProviderError('NotFound', ...) for an unknown pod, but gave: ${String(failure)}`,
        );
      },
    },
    {
      title: 'follows a log to its end, and honours the options',
      needsCommands: true,
      async run(trial) {
        const pod = await trial.pod({ script: 'echo one; sleep 1; echo two >&2; sleep 1; echo three' });
        await trial.create(pod);
        await trial.reported(pod, 'the container has not started', (report) =>
          report?.containers.some(({ state }) => !('waiting' in state)),
        );
        await expectLog(trial, pod, { follow: true }, /^one\ntwo\nthree\n$/);
        await expectLog(trial, pod, {}, /^one\ntwo\nthree\n$/);
        await expectLog(trial, pod, { tailLines: 0 }, /^$/);
        await expectLog(trial, pod, { tailLines: 1, timestamps: true }, /^\d{4}-\d\d-\d\dT[\d:]{8}\.\d{9}\S+ three\n$/);
        await expectLog(trial, pod, { sinceTime: new Date(Date.now() + 3_600_000).toISOString() }, /^$/);
      },
    },
  ],

  exec: [
    {
      title: "runs a command with the container's env, its streams and its exit code",
      needsCommands: true,
      async run(trial) {
        const pod = await trial.start({ env: { V: 'env' } });
        const streams = { stdin: Readable.from([Buffer.from('input ')]), stdout: collector(), stderr: collector() };
        const command = ['sh', '-c', 'cat; echo $V; echo oops >&2; exit 9'];
        const code = await trial.call('exec', (ctx) =>
          trial.provider.exec?.(refOf(pod.pod), 'main', command, streams, ctx),
        );
        const seen = JSON.stringify([code, streams.stdout.text, streams.stderr.text]);
        const wanted = JSON.stringify([9, 'input env\n', 'oops\n']);
        check(
          seen === wanted,
          'exec must return after all output is written. ' +
            `Exit code, stdout and stderr must be ${wanted}, but were ${seen}`,
        );
        check(!streams.stdout.writableEnded, 'exec must not end its output streams: pipe with { end: false }');
      },
    },
  ],

  attach: [
    {
      title: 'joins the streams to the container until it ends',
      needsCommands: true,
      async run(trial) {
        const pod = await trial.start({ script: 'read line; echo "got $line"; sleep 1', stdin: true });
        const streams = { stdin: new PassThrough(), stdout: collector(), stderr: collector() };
        streams.stdin.write('hello\n');
        await trial.call('attach', (ctx) => trial.provider.attach?.(refOf(pod.pod), 'main', streams, ctx));
        check(
          streams.stdout.text === 'got hello\n',
          `attach must carry input and output, but the container answered ${JSON.stringify(streams.stdout.text)}`,
        );
      },
    },
  ],

  portForward: [
    {
      title: 'connects to a port of the pod',
      needsCommands: true,
      async run(trial) {
        const { port, release } = await claimPort();
        const ask = (pod: ResolvedPod): Promise<string> =>
          trial.call('portForward', (ctx) =>
            trial.provider.portForward?.(refOf(pod.pod), port, ctx).then((connection) => {
              connection.write('GET /absent HTTP/1.0\r\n\r\n');
              return textOf(connection);
            }),
          );
        let answer = '';
        try {
          const pod = await trial.start({ script: webServer(port) });
          await trial.until(
            () => `portForward has not reached the pod's web server: ${answer}`,
            async () => {
              answer = await ask(pod).catch(unlessUnsupported);
              return answer.startsWith('HTTP/');
            },
          );
        } finally {
          release();
        }
      },
    },
  ],

  stats: [
    {
      title: 'measures a running container',
      needsCommands: true,
      async run(trial) {
        const pod = await trial.start();
        const measured = await trial.until(
          () => 'stats has nothing on a running container',
          async () =>
            (await trial.call('stats', (ctx) => trial.provider.stats?.(ctx))).find(({ uid }) => uid === pod.uid)
              ?.containers[0],
        );
        const isSound =
          measured.name === 'main' &&
          measured.cpuSeconds >= 0 &&
          measured.memoryBytes > 0 &&
          !Number.isNaN(Date.parse(measured.time));
        check(
          isSound,
          `stats must give name, an RFC 3339 time, cpuSeconds and memoryBytes, but gave ${JSON.stringify(measured)}`,
        );
      },
    },
  ],
};
