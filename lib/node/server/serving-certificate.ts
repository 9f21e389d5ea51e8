import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { createSecureContext, type SecureContextOptions } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../common/logger.js';
import { backoffMs, pause } from '../../common/time.js';
import type { KubeClient } from '../kube/client.js';
import type { Logger } from '../../provider/index.js';
import { CertificateDenied, requestCertificate } from './certificate-request.js';
import type { NodeView } from './node-view.js';
import type { ServerOptions } from './options.js';
import type { KeyPair } from './x509.js';

export type TlsSettings = SecureContextOptions & KeyPair;

const RELOAD_MS = 2000;
const RENEW_AT = 0.8;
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

/** Keeps the serving certificate and the client CA current, wherever each comes from. */
export class ServingCertificate {
  readonly #view: NodeView;
  readonly #client: KubeClient;
  readonly #logger: Logger;
  readonly #options: ServerOptions;
  #current: TlsSettings | undefined;
  /** The pair that is not from files, and when to replace it with a self-signed one. */
  #own: { pair: KeyPair; until: number } | undefined;

  constructor(parts: { view: NodeView; client: KubeClient; logger: Logger }, options: ServerOptions) {
    this.#view = parts.view;
    this.#client = parts.client;
    this.#logger = parts.logger;
    this.#options = options;
  }

  /** The settings as they are now; the same object while nothing has changed. Throws if they cannot be used. */
  async load(): Promise<TlsSettings> {
    const [pair, ca] = await Promise.all([this.#keyPair(), this.#clientCa()]);
    // An empty list trusts nobody, whereas no list would trust every public CA.
    const next: TlsSettings = { ...pair, ca: ca ?? [], allowPartialTrustChain: true, minVersion: 'TLSv1.2' };
    if (this.#current && isDeepStrictEqual(next, this.#current)) return this.#current;
    try {
      if (!new X509Certificate(pair.cert).checkPrivateKey(createPrivateKey(pair.key)))
        throw new Error('the key belongs to another certificate');
      createSecureContext(next);
    } catch (error) {
      throw new Error(`server.certFile and server.keyFile must be a PEM certificate and its key: ${messageOf(error)}`, {
        cause: error,
      });
    }
    return (this.#current = next);
  }

  /** Calls `apply` at each change, until the signal aborts. */
  async keep(apply: (settings: TlsSettings) => void, signal: AbortSignal): Promise<void> {
    await Promise.all([this.#reload(apply, signal), this.#options.requestCertificate && this.#renew(signal)]);
  }

  async #reload(apply: (settings: TlsSettings) => void, signal: AbortSignal): Promise<void> {
    let reported = '';
    for (await pause(RELOAD_MS, signal); !signal.aborted; await pause(RELOAD_MS, signal)) {
      try {
        const before = this.#current;
        const settings = await this.load();
        reported = '';
        if (settings === before) continue;
        apply(settings);
        this.#logger.info('Loaded new TLS settings');
      } catch (error) {
        if (reported !== messageOf(error))
          this.#logger.warn('Keeping the old TLS settings', { error: messageOf(error) });
        reported = messageOf(error);
      }
    }
  }

  async #renew(signal: AbortSignal): Promise<void> {
    let failures = 0;
    while (!signal.aborted) {
      try {
        const pair = await requestCertificate(this.#client, this.#view, signal);
        this.#own = { pair, until: timeAtShare(pair, 1) };
        failures = 0;
        const renewAt = Math.max(timeAtShare(pair, RENEW_AT), Date.now() + RELOAD_MS);
        while (!signal.aborted && Date.now() < renewAt) await pause(renewAt - Date.now(), signal);
      } catch (error) {
        if (signal.aborted) return;
        const message = `No serving certificate was issued: ${messageOf(error)}`;
        this.#logger.warn('No serving certificate was issued', { error: messageOf(error) });
        this.#view.context(signal).event({ type: 'Warning', reason: 'CertificateNotIssued', message });
        await pause(
          error instanceof CertificateDenied ? LONGEST_RETRY_MS : backoffMs(++failures, 2000, LONGEST_RETRY_MS),
          signal,
        );
      }
    }
  }

  async #keyPair(): Promise<KeyPair> {
    const { certFile, keyFile } = this.#options;
    if (certFile && keyFile)
      return { cert: await readSetting('certFile', certFile), key: await readSetting('keyFile', keyFile) };
    const before = this.#own;
    if (before && Date.now() < before.until) return before.pair;
    const pair = await (await import('./x509.js')).selfSigned(this.#view);
    if (this.#own === before) this.#own = { pair, until: timeAtShare(pair, RENEW_AT) };
    return pair;
  }

  async #clientCa(): Promise<string | undefined> {
    const { clientCaFile } = this.#options;
    if (clientCaFile === undefined) return (await this.#client.cluster()).ca;
    const pem = await readSetting('clientCaFile', clientCaFile);
    if (!pem.includes('-----BEGIN CERTIFICATE-----'))
      throw new Error(`server.clientCaFile holds no PEM certificate: ${clientCaFile}`);
    return pem;
  }
}
