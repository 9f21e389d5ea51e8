import { readFile } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { hostname } from 'node:os';
import { pause } from '../../common/time.js';
import { type DeclaredPort, PortReservations, declaredPorts, portName } from './declared-ports.js';
import { dialTcp } from './dial.js';
import type { NetworkContext, NetworkEntry, PodInterface, PodNetwork } from './pod-network.js';

/** Long enough for a pod that is being replaced to end, with the default grace period. */
const DEFAULT_PORT_WAIT_SECONDS = 120;
const PORT_POLL_MS = 500;
const FIRST_OPEN_PORT = '/proc/sys/net/ipv4/ip_unprivileged_port_start';

/** The compute node's own network, which the pod shares with all else that runs there. */
export class HostNetwork implements PodNetwork {
  address: string | undefined;
  readonly enter: NetworkEntry = {};
  readonly #context: NetworkContext;
  readonly #reservations = new PortReservations();

  constructor(context: NetworkContext) {
    this.#context = context;
  }

  async open(signal: AbortSignal): Promise<void> {
    const ports = declaredPorts(this.#context.resolved.pod);
    if (ports.length > 0) {
      await this.#warnOfLowPorts(ports);
      if (!(await this.#awaitPorts(ports, signal))) return;
    }
    this.address = this.#context.hostAddress;
  }

  async connect(port: number, at: PodInterface, signal: AbortSignal): Promise<Socket> {
    if (at === 'podIP') return this.#connectTo(this.#context.hostAddress, port, signal);
    try {
      return await this.#connectTo('127.0.0.1', port, signal);
    } catch (error) {
      return this.#connectTo('::1', port, signal).catch(() => {
        throw error;
      });
    }
  }

  close(): Promise<void> {
    this.#reservations.release();
    return Promise.resolve();
  }

  /** The listener is checked again before anything is sent, since the port may have changed hands meanwhile. */
  async #connectTo(address: string, port: number, signal: AbortSignal): Promise<Socket> {
    const { sockets } = this.#context;
    sockets.checkListener(address, port);
    const socket = await dialTcp(address, port, signal);
    try {
      sockets.checkNoStranger(address, port);
      return socket;
    } catch (error) {
      socket.destroy();
      throw error;
    }
  }

  /** Whether the pod has got its ports. */
  async #awaitPorts(ports: DeclaredPort[], signal: AbortSignal): Promise<boolean> {
    const context = this.#context;
    const { portWaitSeconds = DEFAULT_PORT_WAIT_SECONDS } = context.plan;
    const deadlineMs = Date.now() + portWaitSeconds * 1000;
    let announced: DeclaredPort | undefined;
    while (!signal.aborted) {
      const taken = await this.#reservations.reserve(ports);
      if (!taken) return true;
      const fact = `Port ${portName(taken)} is in use on ${hostname()}, whose network the pod shares`;
      if (Date.now() >= deadlineMs) {
        context.fail({ reason: 'PortInUse', message: `${fact}, and was not freed within ${portWaitSeconds} s` });
        break;
      }
      if (taken !== announced) {
        const cause = { reason: 'PortInUse', message: `${fact}. The pod waits up to ${portWaitSeconds} s, then fails` };
        context.waiting(cause);
        context.event({ type: 'Warning', container: taken.container, ...cause });
        announced = taken;
      }
      await pause(PORT_POLL_MS, signal);
    }
    return false;
  }

  /** Root in a container's user namespace has no privilege over the host's network, even if the account is root. */
  async #warnOfLowPorts(ports: DeclaredPort[]): Promise<void> {
    if (this.#context.plan.launcher.kind === 'host' && process.getuid?.() === 0) return;
    const firstOpen = Number(await readFile(FIRST_OPEN_PORT, 'latin1').catch(() => '1024'));
    for (const low of ports.filter(({ port }) => port < firstOpen)) {
      this.#context.event({
        type: 'Warning',
        reason: 'PrivilegedPort',
        container: low.container,
        message: `Port ${portName(low)} cannot be bound on the compute node's network: use ${firstOpen} or above`,
      });
    }
  }
}
