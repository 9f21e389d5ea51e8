import { refOf } from '../../../pod-spec/pods.js';
import type { Pod, Streams } from '../../../provider/index.js';
import { untilAborted } from '../../../common/time.js';
import { type NodeRequest, containerStatus, targetPod } from '../call.js';
import { HttpError } from '../../../common/http-error.js';
import { missingHook } from '../hook-errors.js';
import { type CommandChannels, openCommandChannels, wantedChannels } from './command-channels.js';
import { SpdyConnection } from './spdy.js';
import { terminalSizes } from './terminal-sizes.js';

interface Status {
  status: 'Success' | 'Failure';
  message?: string;
  reason?: string;
  code?: number;
  details?: object;
}

const internalError = (message: string): Status => ({ status: 'Failure', reason: 'InternalError', code: 500, message });

function statusOfExit(code: number): Status {
  if (code === 0) return { status: 'Success' };
  // kubectl reads one byte, and anything else must not pass for success.
  if (!Number.isInteger(code) || code < 0 || code > 255)
    return internalError(`the provider gave no valid exit code: ${code}`);
  const message = `command terminated with non-zero exit code: ${code}`;
  return {
    status: 'Failure',
    reason: 'NonZeroExitCode',
    message,
    details: { causes: [{ reason: 'ExitCode', message: String(code) }] },
  };
}

async function podWithRunningContainer(call: NodeRequest): Promise<{ pod: Pod; container: string }> {
  const { container = '' } = call.target;
  const pod = await targetPod(call, 'pod does not exist');
  if (!containerStatus(pod, container)?.state?.running)
    throw new HttpError(500, `container not found ("${container}")`);
  return { pod, container };
}

function streamsOf({ connection, channels: { stdin, stdout, stderr, resize } }: CommandChannels): Streams {
  return {
    ...(stdin && { stdin: stdin.input }),
    ...(stdout && { stdout: stdout.output }),
    ...(stderr && { stderr: stderr.output }),
    ...(resize && { resize: terminalSizes(resize.input, (error) => connection.drop(error)) }),
  };
}

/**
 * Gives the function that sends the status. kubectl takes an empty error stream for success, so over SPDY the start of
 * the status
 * goes out at once: should this process be killed, the caller is left with broken JSON, and fails. A WebSocket needs it
 * in one message.
 */
function beginStatus({
  connection,
  channels: { error },
}: CommandChannels): (status: Status) => Promise<void> | undefined {
  if (!/^v[45]\./.test(connection.protocol)) return ({ message }) => error?.finish(message);
  const early = connection instanceof SpdyConnection ? '{"metadata":{},' : '';
  if (early !== '') error?.output.write(early);
  return (status) => error?.finish(JSON.stringify({ metadata: {}, ...status }).slice(early.length));
}

/** Runs the hook on an upgraded connection, and always ends with a status. */
async function converse(
  call: NodeRequest,
  hook: 'exec' | 'attach',
  open: CommandChannels,
  run: (streams: Streams) => Promise<number>,
): Promise<void> {
  const { error: result, ...channels } = open.channels;
  // Input that nobody reads would hold up the connection.
  for (const channel of [result, channels.stdout, channels.stderr]) channel?.input.destroy();
  const sendStatus = beginStatus(open);
  const status = await untilAborted(call.signal, () => run(streamsOf(open))).then(statusOfExit, (error: unknown) =>
    internalError(call.failed(hook, error).message),
  );
  for (const channel of Object.values(channels)) channel.input.destroy();
  await Promise.all(Object.values(channels).map((channel) => channel.finish()));
  await sendStatus(status);
  open.connection.close();
}

/** /exec. */
export async function serveExec(call: NodeRequest): Promise<void> {
  const { view, signal, query } = call;
  const wanted = wantedChannels(query);
  const command = query.getAll('command');
  const { pod, container } = await podWithRunningContainer(call);
  if (command.length === 0) throw new HttpError(400, 'you must specify a command');
  const exec = view.provider.exec?.bind(view.provider);
  if (!exec) throw missingHook('exec');
  await converse(call, 'exec', await openCommandChannels(call, wanted), (streams) =>
    exec(refOf(pod), container, command, streams, view.context(signal, pod)),
  );
}

/** /attach. */
export async function serveAttach(call: NodeRequest): Promise<void> {
  const { view, signal, query } = call;
  const wanted = wantedChannels(query);
  const { pod, container } = await podWithRunningContainer(call);
  const attach = view.provider.attach?.bind(view.provider);
  if (!attach) throw missingHook('attach');
  await converse(call, 'attach', await openCommandChannels(call, wanted), async (streams) => {
    await attach(refOf(pod), container, streams, view.context(signal, pod));
    return 0;
  });
}
