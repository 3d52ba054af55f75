// Usage: node board.js rp2040|rp2350 FILE.uf2 FLASH_AS_JSON
// Boots a UF2 file from the chip's boot ROM, with UART0 on standard input and output. When the
// firmware first waits for a byte, what it has set up goes to standard error as a line of JSON.
const fs = require("fs");
const path = require("path");
const { decodeBlock } = require("uf2");
const { Flash } = require("./flash.js");

const [name, file, flashAsJson] = process.argv.slice(2);
const [UARTDR, UARTFR, RXFE] = [0, 0x18, 1 << 4];
const MOST_STEPS = 20e6; // between two requests

function rp2040() {
  const { bootromB1 } = require(path.join(require.resolve("rp2350js"), "../bootroms"));
  const chip = new (require("rp2040js").RP2040)();
  chip.loadBootrom(bootromB1);
  chip.peripherals[0x40064].readUint32 = () => 0; // CHIP_RESET: no debugger asks for a rescue
  chip.qspi[1].padValue = 0x56; // as after a reset
  chip.qspi[1].setInputValue(true); // BOOTSEL is not pressed
  const flash = new Flash(chip, JSON.parse(flashAsJson));
  const setUp = () => ({
    hertz: chip.clkSys,
    baud: chip.uart[0].baudRate,
    lines: flash.lines,
    divider: flash.divider,
    status2: flash.status2,
    commands: [...flash.commands],
  });
  const step = () => chip.clock.tick((chip.core.executeInstruction() * 1e9) / chip.clkSys);
  return { chip, step, setUp };
}

function rp2350() {
  const chip = new (require("rp2350js").RP2350)({ coreArch: "arm" });
  return { chip, step: () => chip.step(), setUp: () => ({}) };
}

const { chip, step, setUp } = { rp2040, rp2350 }[name]();
chip.logger = { debug() {}, info() {}, warn() {}, error() {} };
const blocks = fs.readFileSync(file);
for (let at = 0; at < blocks.length; at += 512) {
  const { flashAddress, payload } = decodeBlock(new Uint8Array(blocks.subarray(at, at + 512)));
  chip.flash.set(payload, flashAddress - 0x10000000);
}

const [uart] = chip.uart;
const [input, output] = [[], []];
let [polls, steps, isFirst] = [0, 0, true];
uart.onByte = (byte) => {
  output.push(byte);
  polls = 0;
};

// Time stands still while the firmware waits, so that the emulator takes no CPU.
function awaitRequest() {
  if (isFirst) fs.writeSync(2, JSON.stringify(setUp()) + "\n");
  [steps, isFirst] = [0, false];
  fs.writeSync(1, Buffer.from(output.splice(0)));
  const buffer = Buffer.alloc(4096);
  const count = fs.readSync(0, buffer);
  if (!count) process.exit();
  input.push(...buffer.subarray(0, count));
}

const read = uart.readUint32.bind(uart);
uart.readUint32 = (offset) => {
  if (offset === UARTDR) polls = 0;
  if (offset === UARTFR && read(UARTFR) & RXFE && ++polls > 2) {
    if (!input.length) awaitRequest();
    uart.feedByte(input.shift());
  }
  return read(offset);
};

while (++steps < MOST_STEPS) step();
fs.writeSync(2, '{"hung": true}\n');
