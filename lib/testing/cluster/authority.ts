import { KeyObject, webcrypto } from 'node:crypto';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const HOUR_MS = 3_600_000;
const YEAR_MS = 365 * 24 * HOUR_MS;

/** A certificate and its private key, as PEM. */
export interface KeyPair {
  cert: string;
  key: string;
}

/** Whom a certificate is for. With `hosts` it is a serving certificate, else a client's. */
export interface Subject {
  user: string;
  groups?: string[];
  hosts?: string[];
}

/** A certificate authority that lives as long as one cluster. */
export interface Authority extends KeyPair {
  issue(subject: Subject): Promise<KeyPair>;
}

const newKeys = (): Promise<webcrypto.CryptoKeyPair> => webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);
const pemOf = (key: webcrypto.CryptoKey): string => KeyObject.from(key).export({ type: 'pkcs8', format: 'pem' }).toString();

export async function createAuthority(): Promise<Authority> {
  // Loaded late, so that a node that only wants the memory provider does not pay for it.
  const x509 = await import('@peculiar/x509');
  const terms = { notBefore: new Date(Date.now() - HOUR_MS), notAfter: new Date(Date.now() + YEAR_MS), signingAlgorithm: ALGORITHM };
  const own = await newKeys();
  const root = await x509.X509CertificateGenerator.createSelfSigned({
    ...terms,
    name: 'CN=podferry-test-ca',
    keys: own,
    extensions: [new x509.BasicConstraintsExtension(true, undefined, true), new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true)],
  });

  async function issue({ user, groups = [], hosts }: Subject): Promise<KeyPair> {
    const { publicKey, privateKey } = await newKeys();
    const names = hosts?.map((value) => ({ type: /^[\d.]+$/.test(value) ? 'ip' as const : 'dns' as const, value }));
    const certificate = await x509.X509CertificateGenerator.create({
      ...terms,
      subject: [...groups.map((group) => ({ O: [group] })), { CN: [user] }],
      issuer: root.subject,
      publicKey,
      signingKey: own.privateKey,
      extensions: [
        new x509.ExtendedKeyUsageExtension([names ? x509.ExtendedKeyUsage.serverAuth : x509.ExtendedKeyUsage.clientAuth]),
        ...(names ? [new x509.SubjectAlternativeNameExtension(names)] : []),
      ],
    });
    return { cert: `${certificate.toString('pem')}\n`, key: pemOf(privateKey) };
  }

  return { cert: `${root.toString('pem')}\n`, key: pemOf(own.privateKey), issue };
}
