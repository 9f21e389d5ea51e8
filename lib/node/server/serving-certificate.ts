import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { createSecureContext, type SecureContextOptions } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../common/logger.js';
import { keepReloading } from '../../common/reload.js';
import { retry } from '../../common/retry.js';
import { pause } from '../../common/time.js';
import type { Logger } from '../../provider/index.js';
import type { KubeClient } from '../kube/client.js';
import { CertificateDenied, requestCertificate } from './certificate-request.js';
import { followClientCa } from './client-ca.js';
import type { NodeView } from './node-view.js';
import type { ServerOptions } from './options.js';
import type { KeyPair } from './x509.js';

export type TlsSettings = SecureContextOptions & KeyPair;

const RELOAD_MS = 2000;
const RENEW_AT = 0.8;
const FIRST_RETRY_MS = 2000;
const LONGEST_RETRY_MS = 15 * 60_000;

/** The time at which that share of a certificate's life has passed. */
export function timeAtShare({ cert }: KeyPair, share: number): number {
  const { validFrom, validTo } = new X509Certificate(cert);
  return Date.parse(validFrom) + share * (Date.parse(validTo) - Date.parse(validFrom));
}

async function readSetting(name: string, file: string): Promise<string> {
  try {
    return await readFile(file, 'utf8');
  } catch (error) {
    throw new Error(`server.${name} cannot be read: ${messageOf(error)}`, { cause: error });
  }
}

function requireUsable(settings: TlsSettings): void {
  try {
    const keyMatches = new X509Certificate(settings.cert).checkPrivateKey(createPrivateKey(settings.key));
    if (!keyMatches) throw new Error('the key belongs to another certificate');
    createSecureContext(settings);
  } catch (error) {
    const expected = 'server.certFile and server.keyFile must be a PEM certificate and its key';
    throw new Error(`${expected}: ${messageOf(error)}`, { cause: error });
  }
}

/** Keeps the serving certificate and the client CA current, wherever each comes from. */
export class ServingCertificate {
  readonly #view: NodeView;
  readonly #client: KubeClient;
  readonly #logger: Logger;
  readonly #options: ServerOptions;
  #current: TlsSettings | undefined;
  /** The pair that is not from files, and when to replace it with a self-signed one. */
  #own: { pair: KeyPair; until: number } | undefined;
  #publishedClientCa: string | undefined;

  constructor(parts: { view: NodeView; client: KubeClient; logger: Logger }, options: ServerOptions) {
    this.#view = parts.view;
    this.#client = parts.client;
    this.#logger = parts.logger;
    this.#options = options;
  }

  /** The settings as they are now. Throws if they cannot be used. */
  async load(): Promise<TlsSettings> {
    // An empty list of CAs trusts nobody, whereas no list would trust every public CA.
    const [pair, ca] = await Promise.all([this.#keyPair(), this.#clientCas()]);
    const next: TlsSettings = { ...pair, ca, allowPartialTrustChain: true, minVersion: 'TLSv1.2' };
    if (!isDeepStrictEqual(next, this.#current)) requireUsable(next);
    this.#current = next;
    return next;
  }

  /** Calls `apply` at each change, until the signal aborts. */
  async keep(apply: (settings: TlsSettings) => void, signal: AbortSignal): Promise<void> {
    const tasks = [this.#reload(apply, signal)];
    if (this.#options.requestCertificate) tasks.push(this.#renew(signal));
    if (this.#options.clientCaFile === undefined) {
      const onRead = (pem: string | undefined): void => {
        this.#publishedClientCa = pem;
      };
      tasks.push(followClientCa(this.#client, onRead, signal));
    }
    await Promise.all(tasks);
  }

  async #reload(apply: (settings: TlsSettings) => void, signal: AbortSignal): Promise<void> {
    await keepReloading(
      {
        initial: this.#current ?? (await this.load()),
        everyMs: RELOAD_MS,
        load: () => this.load(),
        apply: (settings) => {
          apply(settings);
          this.#logger.info('Loaded new TLS settings');
        },
        onProblem: (error) => this.#logger.warn('Keeping the old TLS settings', { error }),
      },
      signal,
    );
  }

  async #renew(signal: AbortSignal): Promise<void> {
    const request = (): Promise<KeyPair> => requestCertificate(this.#client, this.#view, signal);
    const onFailure = (error: unknown): Promise<void> => this.#notIssued(error, signal);
    while (!signal.aborted) {
      const retries = { firstMs: FIRST_RETRY_MS, maxMs: LONGEST_RETRY_MS, signal, onFailure };
      // Only the signal ends the retries.
      const pair = await retry(request, retries).catch(() => undefined);
      if (pair === undefined) return;
      this.#own = { pair, until: timeAtShare(pair, 1) };
      const renewAt = Math.max(timeAtShare(pair, RENEW_AT), Date.now() + RELOAD_MS);
      while (!signal.aborted && Date.now() < renewAt) await pause(renewAt - Date.now(), signal);
    }
  }

  async #notIssued(error: unknown, signal: AbortSignal): Promise<void> {
    const message = `No serving certificate was issued: ${messageOf(error)}`;
    this.#logger.warn('No serving certificate was issued', { error: messageOf(error) });
    this.#view.context(signal).event({ type: 'Warning', reason: 'CertificateNotIssued', message });
    if (error instanceof CertificateDenied) await pause(LONGEST_RETRY_MS, signal);
  }

  async #keyPair(): Promise<KeyPair> {
    const { certFile, keyFile } = this.#options;
    if (certFile && keyFile) {
      return { cert: await readSetting('certFile', certFile), key: await readSetting('keyFile', keyFile) };
    }
    const before = this.#own;
    if (before && Date.now() < before.until) return before.pair;
    const { selfSigned } = await import('./x509.js');
    const pair = await selfSigned(this.#view);
    if (this.#own === before) this.#own = { pair, until: timeAtShare(pair, RENEW_AT) };
    return pair;
  }

  async #clientCas(): Promise<string[]> {
    const { clientCaFile } = this.#options;
    if (clientCaFile === undefined) {
      const { ca } = await this.#client.cluster();
      return [...new Set([ca, this.#publishedClientCa])].filter((pem) => pem !== undefined);
    }
    const pem = await readSetting('clientCaFile', clientCaFile);
    if (!pem.includes('-----BEGIN CERTIFICATE-----')) {
      throw new Error(`server.clientCaFile holds no PEM certificate: ${clientCaFile}`);
    }
    return [pem];
  }
}
