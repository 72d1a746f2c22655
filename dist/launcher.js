// Starts the gpu-test binary for a step of the Action. Reading the inputs is the binary's job.
// This file is source, not a bundle: it runs as written and uses only what node ships.
"use strict";

const { spawn } = require("node:child_process");
const { createHash } = require("node:crypto");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const zlib = require("node:zlib");

/**
 * `manifest.json`, which `scripts/dist` writes.
 * @typedef {object} Manifest
 * @property {string} sources A hash of the sources that the binaries were built from.
 * @property {Record<string, {sha256: string} | undefined>} binaries
 *   By platform, such as `linux-x64`. The checksum is that of the unpacked binary.
 */

/** @typedef {"main" | "post"} Stage */

/** @type {NodeJS.Signals[]} */
const FORWARDED_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"];

/** What gpu-test itself exits with when the infrastructure failed, and not a test. */
const INFRASTRUCTURE_FAILED = 3;

const BUILD_YOUR_OWN = "build gpu-test with cargo, and set GPU_TEST_BINARY to its path";

/** @param {unknown} error */
function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Unpacks this platform's binary in memory, so that a damaged one never reaches the disk.
 * @returns {Buffer}
 */
function bundledBinary() {
  /** @type {Manifest} */
  const manifest = JSON.parse(fs.readFileSync(path.join(__dirname, "manifest.json"), "utf8"));
  const platform = `${process.platform}-${process.arch}`;
  const expected = manifest.binaries[platform]?.sha256;
  if (expected === undefined) {
    const bundled = Object.keys(manifest.binaries).join(", ");
    throw new Error(
      `this version of the action has no binary for ${platform}, only for ${bundled}\n` +
        `hint: ${BUILD_YOUR_OWN}`,
    );
  }

  const name = `gpu-test-${platform}.br`;
  try {
    const binary = zlib.brotliDecompressSync(fs.readFileSync(path.join(__dirname, name)));
    const actual = createHash("sha256").update(binary).digest("hex");
    if (actual !== expected) {
      throw new Error(`its checksum is ${actual}, but should be ${expected}`);
    }
    return binary;
  } catch (error) {
    throw new Error(
      `dist/${name} is damaged: ${messageOf(error)}\n` +
        "hint: re-run the job; if this is a copy of the action, copy dist/ again, unchanged",
    );
  }
}

/**
 * @param {string} binary
 * @param {Stage} stage
 * @param {string} hint What to suggest if the binary does not start.
 * @returns {Promise<number>} The exit code, which is 128+n after signal n.
 */
function run(binary, stage, hint) {
  return new Promise((resolve, reject) => {
    // The runner signals only this process. Handlers run from the event loop, so installing them
    // first leaves no moment in which a signal could end the launcher and orphan the child.
    for (const signal of FORWARDED_SIGNALS) {
      process.on(signal, () => child.kill(signal));
    }
    // No shell: dash drops variables with a hyphen in their name, as in INPUT_WORKING-DIRECTORY.
    const child = spawn(binary, ["action", stage], { stdio: "inherit" });
    child.on("error", (error) => {
      reject(new Error(`cannot start ${binary}: ${error.message}\nhint: ${hint}`));
    });
    child.on("exit", (code, signal) => {
      resolve(signal ? 128 + os.constants.signals[signal] : (code ?? INFRASTRUCTURE_FAILED));
    });
  });
}

/**
 * @param {Stage} stage
 * @returns {Promise<number>}
 */
async function runBundled(stage) {
  const contents = bundledBinary();
  // Only its owner can enter a folder made by mkdtemp, so nobody can swap the verified binary.
  const folder = fs.mkdtempSync(path.join(process.env.RUNNER_TEMP || os.tmpdir(), "gpu-test-"));
  try {
    const binary = path.join(folder, "gpu-test");
    fs.writeFileSync(binary, contents, { mode: 0o700 });
    const needs = "it needs glibc 2.17 or later, and a RUNNER_TEMP that is not mounted noexec";
    return await run(binary, stage, `${needs}; otherwise ${BUILD_YOUR_OWN}`);
  } finally {
    fs.rmSync(folder, { recursive: true, force: true });
  }
}

/**
 * Runs `gpu-test action STAGE`, and makes its exit code that of this process.
 * @param {Stage} stage
 */
async function launch(stage) {
  const override = process.env.GPU_TEST_BINARY;
  try {
    process.exitCode = override
      ? await run(override, stage, "correct GPU_TEST_BINARY, or unset it to use the bundled binary")
      : await runBundled(stage);
  } catch (error) {
    const escaped = messageOf(error).replace(/[%\r\n]/g, encodeURIComponent);
    console.log(`::error::gpu-test: ${escaped}`);
    process.exitCode = INFRASTRUCTURE_FAILED;
  }
}

module.exports = { launch };
