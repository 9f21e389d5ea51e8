import { X509Certificate } from 'node:crypto';
import { Agent } from 'node:http';
import { Agent as HttpsAgent } from 'node:https';
import { connect } from 'node:net';
import type { Duplex } from 'node:stream';
import { checkServerIdentity, type ConnectionOptions, connect as connectTls } from 'node:tls';
import { HttpsProxyAgent } from 'https-proxy-agent';
import { getProxyForUrl } from 'proxy-from-env';
import { readSetting, readSettingBytes } from '../../common/setting-file.js';
import { decodeText } from '../../common/text.js';
import type { ClientTlsOptions } from './options.js';

/** Idle sockets are dropped before the executor or a usual proxy would drop them. */
const POOL = { keepAlive: true, maxFreeSockets: 16, timeout: 30_000, noDelay: true };

/** Makes `agent` get its sockets from `open`. */
export function dialing(
  open: (options: ConnectionOptions) => Duplex | Promise<Duplex>,
  agent = new Agent(POOL),
): Agent {
  const createConnection = (options: ConnectionOptions, done: (error: unknown, socket?: Duplex) => void): void => {
    (async () => open(options))().then((socket) => done(null, socket), done);
  };
  return Object.assign(agent, { createConnection });
}

/** interLink's `HTTP.CaCert` is DER. */
function readAuthority(file: string): string {
  const bytes = readSettingBytes('caFile', file);
  const text = decodeText(bytes);
  try {
    return text.includes('-----BEGIN') ? text : new X509Certificate(bytes).toString();
  } catch {
    throw new Error(`"caFile" holds no certificate: ${file} must be PEM or DER`);
  }
}

function readTls({ caFile, certFile, keyFile, serverName, insecureSkipVerify }: ClientTlsOptions): ConnectionOptions {
  return {
    ca: caFile && readAuthority(caFile),
    cert: certFile && readSetting('certFile', certFile),
    key: keyFile && readSetting('keyFile', keyFile),
    rejectUnauthorized: !insecureSkipVerify,
    ...(serverName && { servername: serverName }),
  };
}

function throughProxy(proxy: string, url: string, tls: ClientTlsOptions): Agent {
  if (!URL.canParse(proxy)) throw new Error('HTTPS_PROXY is not a URL: write it like http://proxy.example.org:3128');
  const agent = new HttpsProxyAgent(proxy, POOL);
  const connectThrough = agent.connect.bind(agent);
  // The agent withholds an IP address from TLS, which would then check the certificate against "localhost".
  const name = tls.serverName ?? new URL(url).hostname.replace(/^\[|\]$/g, '');
  const identity: ConnectionOptions = {
    checkServerIdentity: (_name, certificate) => checkServerIdentity(name, certificate),
  };
  agent.connect = async (request, options) => connectThrough(request, { ...options, ...identity, ...readTls(tls) });
  return agent;
}

/** A pool of connections to `url`. Plain HTTP never goes through a proxy, which could read it. */
export function agentFor(url: string, tls: ClientTlsOptions = {}): Agent {
  if (url.startsWith('unix://')) return dialing(() => connect(url.slice('unix://'.length)));
  if (url.startsWith('http://')) return new Agent(POOL);
  const proxy = getProxyForUrl(url);
  if (proxy) return throughProxy(proxy, url, tls);
  return dialing((options) => connectTls({ ...options, ...readTls(tls) }).setNoDelay(), new HttpsAgent(POOL));
}
