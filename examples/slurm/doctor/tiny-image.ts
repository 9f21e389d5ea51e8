import { createHash, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdir, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { pack } from 'tar-stream';

/** The image's only file: a program that exits with its user id. */
export const PROGRAM = '/whoami';

/** By architecture: ELF's number for it, and the machine code of `exit(getuid())`. */
const MACHINES = new Map([
  // mov eax, 102; syscall; mov edi, eax; mov eax, 60; syscall
  ['amd64', { number: 62, code: 'b866000000 0f05 89c7 b83c000000 0f05' }],
  // mov x8, 174; svc 0; mov x8, 93; svc 0
  ['arm64', { number: 183, code: 'c81580d2 010000d4 a80b80d2 010000d4' }],
]);
const ELF_HEADER_BYTES = 64;
const SEGMENT_HEADER_BYTES = 56;
const LOAD_ADDRESS = 0x400000n;
const MANIFEST_TYPE = 'application/vnd.oci.image.manifest.v1+json';

export const hasProgramFor = (architecture: string): boolean => MACHINES.has(architecture);

/** A static executable with one segment. It is made here since the login node may have no program that would do. */
function programFor(architecture: string): Buffer {
  const machine = MACHINES.get(architecture);
  if (!machine) return Buffer.alloc(0);
  const codeStart = ELF_HEADER_BYTES + SEGMENT_HEADER_BYTES;
  const file = Buffer.concat([Buffer.alloc(codeStart), Buffer.from(machine.code.replaceAll(' ', ''), 'hex')]);
  file.write('\x7fELF\x02\x01\x01', 'latin1'); // 64 bits, little-endian, version 1
  file.writeUInt16LE(2, 16); // e_type: an executable
  file.writeUInt16LE(machine.number, 18); // e_machine
  file.writeUInt32LE(1, 20); // e_version
  file.writeBigUInt64LE(LOAD_ADDRESS + BigInt(codeStart), 24); // e_entry
  file.writeBigUInt64LE(BigInt(ELF_HEADER_BYTES), 32); // e_phoff
  file.writeUInt16LE(ELF_HEADER_BYTES, 52); // e_ehsize
  file.writeUInt16LE(SEGMENT_HEADER_BYTES, 54); // e_phentsize
  file.writeUInt16LE(1, 56); // e_phnum

  const segment = file.subarray(ELF_HEADER_BYTES);
  segment.writeUInt32LE(1, 0); // p_type: to be loaded
  segment.writeUInt32LE(5, 4); // p_flags: read and execute
  segment.writeBigUInt64LE(LOAD_ADDRESS, 16); // p_vaddr
  segment.writeBigUInt64LE(BigInt(file.length), 32); // p_filesz
  segment.writeBigUInt64LE(BigInt(file.length), 40); // p_memsz
  segment.writeBigUInt64LE(0x10000n, 48); // p_align
  return file;
}

/** The image as a folder, which needs no conversion. */
export async function writeTinyImage(folder: string, architecture: string): Promise<void> {
  await mkdir(folder, { recursive: true });
  await writeFile(join(folder, PROGRAM), programFor(architecture), { mode: 0o755 });
}

const digestOf = (bytes: Buffer): string => `sha256:${createHash('sha256').update(bytes).digest('hex')}`;
const jsonBytes = (value: object): Buffer => Buffer.from(JSON.stringify(value));
const describe = (mediaType: string, bytes: Buffer): object => ({
  mediaType,
  digest: digestOf(bytes),
  size: bytes.length,
});

/** What a registry would serve of the image, by path. */
async function documentsFor(architecture: string): Promise<Map<string, Buffer>> {
  const archive = pack();
  archive.entry({ name: PROGRAM.slice(1), mode: 0o755 }, programFor(architecture));
  archive.finalize();
  const layer = await buffer(archive);
  const rootfs = { type: 'layers', diff_ids: [digestOf(layer)] };
  const config = jsonBytes({ os: 'linux', architecture, config: {}, rootfs });
  const manifest = jsonBytes({
    schemaVersion: 2,
    mediaType: MANIFEST_TYPE,
    config: describe('application/vnd.oci.image.config.v1+json', config),
    layers: [describe('application/vnd.oci.image.layer.v1.tar', layer)],
  });
  return new Map([
    ['manifests/latest', manifest],
    [`manifests/${digestOf(manifest)}`, manifest],
    [`blobs/${digestOf(config)}`, config],
    [`blobs/${digestOf(layer)}`, layer],
  ]);
}

/** Serves the image on loopback, under a name that nobody can guess, while `use` runs. */
export async function withTinyImage<T>(architecture: string, use: (reference: string) => Promise<T>): Promise<T> {
  const documents = await documentsFor(architecture);
  const repository = `doctor-${randomUUID()}`;
  const prefix = `/v2/${repository}/`;
  const server = createServer(({ url = '' }, response) => {
    const body = url.startsWith(prefix) ? documents.get(url.slice(prefix.length)) : undefined;
    response.writeHead(body ? 200 : 404, { 'Content-Type': MANIFEST_TYPE }).end(body);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  try {
    return await use(`127.0.0.1:${(server.address() as AddressInfo).port}/${repository}:latest`);
  } finally {
    server.close();
    server.closeAllConnections();
  }
}
