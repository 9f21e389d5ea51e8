import { type Socket, isIPv6 } from 'node:net';
import { messageOf } from '../../common/logger.js';
import { pause } from '../../common/time.js';
import type { Container } from '../../provider/index.js';
import { dialTcp } from '../ports/dial.js';
import type { PodNetwork } from '../ports/pod-network.js';
import { UnknownOwner } from '../ports/pod-sockets.js';
import type { RunningContainer } from '../process/launcher.js';
import { collect, copyOutput } from '../process/output.js';
import type { HttpCall } from './http-get.js';

/** A probe or a lifecycle hook. */
export type Action = NonNullable<Container['livenessProbe']> &
  NonNullable<NonNullable<Container['lifecycle']>['preStop']>;
type HttpGet = NonNullable<Action['httpGet']>;

/** The container that an action is aimed at. */
export interface ActionTarget {
  running: RunningContainer;
  spec: Container;
  network: PodNetwork;
  /** Records a Warning event of the container. */
  warn(reason: string, message: string): void;
}

/** Why an action failed, or `undefined` if it passed. */
export type ActionFailure = string | undefined;

const authority = (host: string, port: number): string => `${isIPv6(host) ? `[${host}]` : host}:${port}`;

function portOf(port: number | string, { ports = [] }: Container): number {
  const number = ports.find(({ name }) => name === port)?.containerPort ?? Number(port);
  if (!Number.isInteger(number)) throw new Error(`the container has no port named "${port}"`);
  return number;
}

/** An action that names no host reaches only the pod. */
function connect(host: string | undefined, port: number, target: ActionTarget, signal: AbortSignal): Promise<Socket> {
  return host ? dialTcp(host, port, signal) : target.network.connect(port, 'podIP', signal);
}

/** A call that went wrong is a failure, unless it could not be made at all. */
function asFailure(error: unknown): string {
  if (error instanceof UnknownOwner) throw error;
  return messageOf(error);
}

async function exec(command: string[], { running }: ActionTarget, signal: AbortSignal): Promise<ActionFailure> {
  const started = await running.exec(command, { stdin: false, tty: false });
  const kill = (): void => started.kill();
  signal.addEventListener('abort', kill);
  if (signal.aborted) kill();
  try {
    const { code, output } = await collect((sink) => copyOutput(started, sink));
    return code === 0 ? undefined : output || `exit code ${code}`;
  } finally {
    signal.removeEventListener('abort', kill);
  }
}

function httpCall(action: HttpGet, agent: string, target: ActionTarget, signal: AbortSignal): HttpCall {
  const { scheme = 'HTTP', host, path = '', httpHeaders = [] } = action;
  const origin = authority(host || (target.network.address ?? ''), portOf(action.port, target.spec));
  return {
    url: new URL(`${scheme}://${origin}${path.replace(/^\/?/, '/')}`),
    headers: httpHeaders,
    agent,
    connect: (port) => connect(host, port, target, signal),
    signal,
  };
}

async function httpProbe(action: HttpGet, target: ActionTarget, signal: AbortSignal): Promise<ActionFailure> {
  const call = httpCall(action, 'kube-probe', target, signal);
  const { httpGet } = await import('./http-get.js');
  try {
    const status = await httpGet(call);
    if (status >= 300 && status < 400) target.warn('ProbeWarning', `Probe terminated redirects, at status ${status}`);
    return status >= 200 && status < 400 ? undefined : `HTTP probe failed with statuscode: ${status}`;
  } catch (error) {
    return `Get "${call.url.href}": ${asFailure(error)}`;
  }
}

/** As for the kubelet, any status will do, and a server that answers HTTPS with HTTP is asked again in HTTP. */
async function httpHook(action: HttpGet, target: ActionTarget, signal: AbortSignal): Promise<void> {
  const call = httpCall(action, 'kube-lifecycle', target, signal);
  const { httpGet, isPlainAnswer } = await import('./http-get.js');
  try {
    await httpGet({ ...call, ignoresBody: true });
  } catch (error) {
    if (!isPlainAnswer(error)) throw error;
    const httpHeaders = call.headers.filter(({ name }) => name.toLowerCase() !== 'authorization');
    const plain = httpCall({ ...action, scheme: 'HTTP', httpHeaders }, call.agent, target, signal);
    await httpGet({ ...plain, ignoresBody: true });
    const message = `request to HTTPS lifecycle hook ${call.url.host} got HTTP response, retry with HTTP succeeded`;
    target.warn('LifecycleHTTPFallback', message);
  }
}

async function tcpProbe(
  { host, port }: NonNullable<Action['tcpSocket']>,
  target: ActionTarget,
  signal: AbortSignal,
): Promise<ActionFailure> {
  const connection = connect(host, portOf(port, target.spec), target, signal);
  return connection.then((socket) => void socket.destroy(), asFailure);
}

async function grpcProbe(
  { port, service }: NonNullable<Action['grpc']>,
  target: ActionTarget,
  signal: AbortSignal,
): Promise<ActionFailure> {
  const { checkHealth } = await import('./grpc-health.js');
  try {
    const socket = await connect(undefined, port, target, signal);
    return await checkHealth(socket, authority(target.network.address ?? '', port), service ?? '', signal);
  } catch (error) {
    return asFailure(error);
  }
}

/** Probes once, until `signal` aborts. It throws only if the probe could not be tried at all. */
export async function performProbe(probe: Action, target: ActionTarget, signal: AbortSignal): Promise<ActionFailure> {
  if (probe.exec) return exec(probe.exec.command ?? [], target, signal);
  if (probe.httpGet) return httpProbe(probe.httpGet, target, signal);
  if (probe.tcpSocket) return tcpProbe(probe.tcpSocket, target, signal);
  if (probe.grpc) return grpcProbe(probe.grpc, target, signal);
  throw new Error('it names no action');
}

/** Runs a hook until `signal` aborts, and tells whether it passed. One with a `tcpSocket` fails, as on a kubelet. */
export async function performHook(hook: Action, target: ActionTarget, signal: AbortSignal): Promise<boolean> {
  try {
    if (hook.exec) return (await exec(hook.exec.command ?? [], target, signal)) === undefined;
    if (hook.httpGet) await httpHook(hook.httpGet, target, signal);
    else if (hook.sleep) await pause(hook.sleep.seconds * 1000, signal);
    else return false;
    return true;
  } catch {
    return false;
  }
}
