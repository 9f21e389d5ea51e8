import { type FileHandle, open, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { fromOci, type ImageConfig } from './image-config.js';

const RUNSCRIPT = '/.singularity.d/runscript';
const NATIVE: ImageConfig = { entrypoint: [RUNSCRIPT], native: true };

// Offsets in a SIF file's header and in each of its descriptors.
const HEADER = { size: 128, magic: 32, tableOffset: 96, tableSize: 104 };
const DESCRIPTOR = { size: 585, type: 0, used: 4, offset: 17, length: 25, name: 73, fileSystem: 201, role: 205 };
const DEFINITION_FILE = 0x4001;
const ROOT_PARTITION = { type: 0x4004, fileSystem: 1, role: 2 };
const LARGEST_PART = 2 ** 20;

/** The part of the file whose offset and length stand in `table` at the two positions. */
async function readPart(file: FileHandle, table: Buffer, offsetAt: number, lengthAt: number): Promise<Buffer> {
  const length = Math.min(Number(table.readBigUInt64LE(lengthAt)), LARGEST_PART);
  const offset = Number(table.readBigUInt64LE(offsetAt));
  const { buffer, bytesRead } = await file.read(Buffer.alloc(length), 0, length, offset);
  if (bytesRead < length) throw new Error('the SIF file is cut short');
  return buffer;
}

async function readHeader(file: FileHandle): Promise<Buffer> {
  return (await file.read(Buffer.alloc(HEADER.size), 0, HEADER.size, 0)).buffer;
}

const isSif = (header: Buffer): boolean => header.toString('latin1', HEADER.magic).startsWith('SIF_MAGIC');

async function readDescriptors(file: FileHandle, header: Buffer): Promise<Buffer[]> {
  const table = await readPart(file, header, HEADER.tableOffset, HEADER.tableSize);
  const length = Math.floor(table.length / DESCRIPTOR.size);
  const slots = Array.from({ length }, (_, index) => table.subarray(index * DESCRIPTOR.size));
  return slots.filter((slot) => slot[DESCRIPTOR.used] !== 0);
}

const isRootPartition = (descriptor: Buffer): boolean =>
  (['type', 'fileSystem', 'role'] as const).every(
    (field) => descriptor.readInt32LE(DESCRIPTOR[field]) === ROOT_PARTITION[field],
  );

/** Where the SquashFS root lies in a SIF file, or in a bare SquashFS file. */
export async function rootPartitionOf(path: string): Promise<{ offset: number; length: number }> {
  const file = await open(path);
  try {
    const header = await readHeader(file);
    if (!isSif(header)) return { offset: 0, length: (await file.stat()).size };
    const root = (await readDescriptors(file, header)).find(isRootPartition);
    if (!root) throw new Error('the SIF file has no plain SquashFS root');
    const offset = Number(root.readBigUInt64LE(DESCRIPTOR.offset));
    return { offset, length: Number(root.readBigUInt64LE(DESCRIPTOR.length)) };
  } finally {
    await file.close();
  }
}

async function inspectSif(file: FileHandle, header: Buffer): Promise<ImageConfig> {
  const descriptors = await readDescriptors(file, header);
  const textOf = async (wanted: (descriptor: Buffer) => boolean): Promise<string> => {
    const found = descriptors.find(wanted);
    return found ? (await readPart(file, found, DESCRIPTOR.offset, DESCRIPTOR.length)).toString() : '';
  };
  const oci = await textOf(
    (descriptor) => descriptor.toString('latin1', DESCRIPTOR.name, DESCRIPTOR.name + 16) === 'oci-config.json\0',
  );
  if (oci === '') return NATIVE;
  const config = fromOci(JSON.parse(oci));
  // A definition file that starts from an OCI image keeps that image's configuration, and may replace parts of it.
  const definition = await textOf((descriptor) => descriptor.readInt32LE(DESCRIPTOR.type) === DEFINITION_FILE);
  if (/^\s*%runscript/m.test(definition)) return { ...config, entrypoint: NATIVE.entrypoint, cmd: [], native: true };
  return { ...config, native: /^\s*%\w/m.test(definition) };
}

/** Reads how to run a SIF file, SquashFS file or folder. It takes a few small reads and starts no program. */
export async function inspect(path: string): Promise<ImageConfig> {
  const info = await stat(path);
  if (info.isDirectory()) {
    const runscript = await stat(join(path, RUNSCRIPT)).catch(() => undefined);
    return runscript ? NATIVE : { ...NATIVE, entrypoint: [] };
  }
  if (!info.isFile()) throw new Error(`${path} is neither a file nor a folder`);
  const file = await open(path);
  try {
    const header = await readHeader(file);
    if (isSif(header)) return await inspectSif(file, header);
    if (header.toString('latin1').startsWith('hsqs')) return NATIVE;
    throw new Error(`${path} is not a SIF or SquashFS image`);
  } finally {
    await file.close();
  }
}
