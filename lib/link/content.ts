import type { FilesVolume, ResolvedContainer, ResolvedVolume, VolumeFile } from '../provider/index.js';

type WireFile = Omit<VolumeFile, 'data'> & { data: string };
type WireFilesVolume = Omit<FilesVolume, 'files'> & { files: WireFile[] };
type WireVolume = Exclude<ResolvedVolume, FilesVolume> | WireFilesVolume;
type Encoded<Volume> = Volume extends FilesVolume ? WireFilesVolume : Volume;
type Decoded<Volume> = Volume extends WireFilesVolume ? FilesVolume : Volume;

const base64 = (data: Uint8Array): string =>
  Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString('base64');

/** A volume as it travels, with its files in base64. */
export function encodeVolume<Volume extends ResolvedVolume>(volume: Volume): Encoded<Volume> {
  if (volume.kind !== 'files') return volume as Encoded<Volume>;
  const files = volume.files.map((file) => ({ ...file, data: base64(file.data) }));
  return { ...volume, files } as unknown as Encoded<Volume>;
}

export function decodeVolume<Volume extends WireVolume>(volume: Volume): Decoded<Volume> {
  if (volume.kind !== 'files') return volume as Decoded<Volume>;
  const files = volume.files.map((file) => ({ ...file, data: Buffer.from(file.data, 'base64') }));
  return { ...volume, files } as unknown as Decoded<Volume>;
}

/** The size of the files and variables, which is where Secrets and ConfigMaps end up. */
export function contentBytes(volumes: ResolvedVolume[], containers: ResolvedContainer[]): number {
  const files = volumes.flatMap((volume) => (volume.kind === 'files' ? volume.files.map(({ data }) => data) : []));
  const values = containers.flatMap(({ env }) => Object.values(env));
  return [...files, ...values].reduce((sum, { length }) => sum + length, 0);
}
