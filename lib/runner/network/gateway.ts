import { type ChildProcess, spawn } from 'node:child_process';
import { type Socket, isIPv4 } from 'node:net';
import { messageOf } from '../../common/logger.js';
import { isUnroutable } from '../../common/network/ranges.js';
import type { AgentNews } from './agent-messages.js';
import { AgentProcess, endingOf } from './agent-process.js';
import { GATEWAY_ADDRESS } from './devices.js';

/** Keeps the pod's namespace until the runner has gone. As in a container runtime's, any user may bind any port. */
const HOLDER_SCRIPT = `trap '' TERM INT HUP
echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start && echo ready && exec cat`;

async function startHolder(asOwner: string[]): Promise<{ holder: ChildProcess; ended: Promise<string> }> {
  const [program, ...args] = [...asOwner, 'unshare', '--net', 'sh', '-c', HOLDER_SCRIPT];
  const holder = spawn(program, args, { cwd: '/', env: { PATH: process.env.PATH } });
  const ended = endingOf(holder);
  const isReady = new Promise<undefined>((resolve) => holder.stdout.once('data', () => resolve(undefined)));
  const failure = await Promise.race([isReady, ended]);
  if (failure !== undefined)
    throw new Error(`it allows no network namespace: see user.max_net_namespaces (${failure})`);
  return { holder, ended };
}

/** A pod's network namespace, and the gateway through which all its connections pass. */
export class Gateway {
  readonly #asOwner: string[];
  readonly #holder: ChildProcess;
  #loopbackAgent: AgentProcess | undefined;
  #address = '';

  private constructor(
    asOwner: string[],
    holder: ChildProcess,
    readonly agent: AgentProcess,
    /** Resolves, with the cause, when the gateway works no more. */
    readonly ended: Promise<string>,
  ) {
    this.#asOwner = asOwner;
    this.#holder = holder;
  }

  /** `asOwner` starts a program as root of the pod's user namespace. A failure says what the compute node lacks. */
  static async start(asOwner: string[], onNews?: (news: AgentNews) => void): Promise<Gateway> {
    const agent = new AgentProcess([...asOwner, 'unshare', '--net'], onNews);
    let gateway: Gateway | undefined;
    try {
      const { holder, ended } = await startHolder(asOwner);
      gateway = new Gateway(asOwner, holder, agent, Promise.race([ended, agent.ended]));
      await agent.ask({ do: 'makeGateway', podPid: gateway.podPid });
      return gateway;
    } catch (error) {
      agent.stop();
      gateway?.stop();
      throw new Error(`the compute node cannot give a pod the cluster network: ${messageOf(error)}`, { cause: error });
    }
  }

  /** A process in the pod's namespace. */
  get podPid(): number {
    return this.#holder.pid ?? 0;
  }

  get namespace(): string {
    return `/proc/${this.podPid}/ns/net`;
  }

  /** Gives the pod its address, and hears the DNS queries that it sends to these servers. */
  async assign(address: string, nameservers: string[]): Promise<void> {
    this.#address = address;
    await this.agent.ask({ do: 'assign', podPid: this.podPid, address, nameservers });
  }

  /** Connects to the pod's address. The pod sees the connection come from `from`, where it can route back there. */
  connect(port: number, from = GATEWAY_ADDRESS): Promise<Socket> {
    const isUsable = isIPv4(from) && !isUnroutable(from) && from !== this.#address;
    const localAddress = isUsable ? from : GATEWAY_ADDRESS;
    return this.agent.socketFrom({ do: 'connect', host: this.#address, port, localAddress });
  }

  /** The pod's loopback can be reached only from inside, which takes a second agent. */
  async connectToLoopback(port: number): Promise<Socket> {
    this.#loopbackAgent ??= new AgentProcess([...this.#asOwner, 'nsenter', `--net=${this.namespace}`]);
    const agent = this.#loopbackAgent;
    try {
      return await agent.socketFrom({ do: 'connect', host: '127.0.0.1', port });
    } catch (error) {
      return agent.socketFrom({ do: 'connect', host: '::1', port }).catch(() => Promise.reject(error as Error));
    }
  }

  stop(): void {
    this.agent.stop();
    this.#loopbackAgent?.stop();
    this.#holder.kill('SIGKILL');
  }
}
