#include "ridgeline/report/devices.hpp"

#include "ridgeline/commands/commands.hpp"
#include "ridgeline/report/plan.hpp"

namespace ridgeline {

Command devices_command() {
  return {"devices",
          "List the device catalogue, or show one device with its sources",
          "devices h100-sxm -o my-device.json",
          {{"NAME", "", "A device's name, or a device file"}},
          [](const Arguments& arguments) {
            return arguments.has("NAME") ? outcome_of(find_device(arguments.text("NAME")))
                                         : outcome_of(device_catalogue());
          }};
}

Command platforms_command() {
  return {
      "platforms",
      "List the boards that plans can be made for, or show one",
      "platforms agx-orin -o my-board.json",
      {{"NAME", "", "A platform's name, or a platform file"}},
      [](const Arguments& arguments) {
        return outcome_of(arguments.has("NAME")
                              ? std::vector{platform_of({{{"--platform", arguments.all("NAME")}}})}
                              : platform_catalogue());
      }};
}

}  // namespace ridgeline
