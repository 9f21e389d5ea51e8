import { KeyObject, webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';

/** A certificate chain and its private key, as PEM. */
export interface KeyPair {
  cert: string;
  key: string;
}

/**
 * Whom a serving certificate is for. It names only the address that the Node advertises, since approvers compare the
 * two.
 */
export interface Subject {
  name: string;
  address: string;
}

export const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const HOUR_MS = 3_600_000;
const SELF_SIGNED_LIFE_MS = 365 * 24 * HOUR_MS;

export async function newKey(): Promise<{ keys: webcrypto.CryptoKeyPair; key: string }> {
  const keys = await webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);
  return { keys, key: KeyObject.from(keys.privateKey).export({ type: 'pkcs8', format: 'pem' }).toString() };
}

export const alternativeNames = (...hosts: string[]): x509.Extension =>
  new x509.SubjectAlternativeNameExtension(hosts.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value })));

export async function selfSigned(subject: Subject, lifeMs = SELF_SIGNED_LIFE_MS): Promise<KeyPair> {
  const { keys, key } = await newKey();
  const certificate = await x509.X509CertificateGenerator.createSelfSigned(
    {
      name: [{ CN: [subject.name] }],
      keys,
      signingAlgorithm: ALGORITHM,
      notBefore: new Date(Date.now() - HOUR_MS),
      notAfter: new Date(Date.now() + lifeMs),
      extensions: [
        alternativeNames(subject.address),
        new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
      ],
    },
    webcrypto,
  );
  return { cert: certificate.toString('pem'), key };
}

/** A new key, and a request for it with the only subject that the `kubelet-serving` signer accepts. */
export async function signingRequest(subject: Subject): Promise<{ request: string; key: string }> {
  const { keys, key } = await newKey();
  const request = await x509.Pkcs10CertificateRequestGenerator.create(
    {
      name: [{ O: ['system:nodes'] }, { CN: [`system:node:${subject.name}`] }],
      keys,
      signingAlgorithm: ALGORITHM,
      extensions: [alternativeNames(subject.address)],
    },
    webcrypto,
  );
  return { request: request.toString('pem'), key };
}
