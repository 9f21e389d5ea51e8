import { createSocket } from 'node:dgram';
import { isIPv6 } from 'node:net';

export const DNS_PORT = 53;
const ANSWER_MS = 2000;

export interface ResolverConfig {
  nameservers: string[];
  searches: string[];
  /** Such as `ndots:5`. */
  options: string[];
}

export function parseResolvConf(text: string): ResolverConfig {
  const lines = text.split('\n').map((line) =>
    line
      .replace(/[#;].*/, '')
      .trim()
      .split(/\s+/),
  );
  const valuesOf = (key: string): string[][] => lines.filter(([first]) => first === key).map((words) => words.slice(1));
  return {
    nameservers: valuesOf('nameserver').flatMap((words) => words.slice(0, 1)),
    searches: (valuesOf('search').at(-1) ?? []).filter((domain) => domain !== '.'),
    options: valuesOf('options').flat(),
  };
}

function askOne(server: string, query: Buffer): Promise<Buffer> {
  const socket = createSocket(isIPv6(server) ? 'udp6' : 'udp4');
  let timer: NodeJS.Timeout;
  return new Promise<Buffer>((resolve, reject) => {
    timer = setTimeout(() => reject(new Error(`${server} did not answer`)), ANSWER_MS);
    socket.on('error', reject).once('message', resolve);
    // A connected socket takes answers from that server alone.
    socket.once('connect', () => socket.send(query)).connect(DNS_PORT, server);
  }).finally(() => {
    clearTimeout(timer);
    socket.close();
  });
}

/** Sends a DNS message to each server in turn, and gives the first answer. */
export async function askServers(servers: string[], query: Buffer): Promise<Buffer> {
  for (const server of servers) {
    const answer = await askOne(server, query).catch(() => undefined);
    if (answer) return answer;
  }
  throw new Error('no DNS server answered');
}
